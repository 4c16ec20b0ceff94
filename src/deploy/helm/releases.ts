import { UserError } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import { KeyedLock, Semaphore } from '../../time/semaphore.js';
import type { Deployer } from '../deployer.js';
import { parseExact } from '../exact-json.js';
import { toCollection } from '../kinds.js';
import { isProtectedStorage, type Manifest } from '../manifest.js';
import { ProgramError } from '../program.js';
import type { Helm } from './helm.js';
import type { ChartLogins } from './logins.js';
import { failAbandonedRevisions, ReleasePending } from './pending.js';
import { getChartReplicas, isScalable, listUninstalled, parseRendered } from './post-render.js';
import type { ReleaseName, ReleaseRequest } from './request.js';
import { buildStamp } from './stamp.js';

export interface ReleasesOptions {
  helm: Helm;
  deployer: Deployer;
  logins: ChartLogins;
  agentVersion: string;
  /** Never creates a namespace. */
  restricted: boolean;
  /** Keeps only the present revision and the one before. */
  trimHistory: boolean;
}

/** A release as helm prints it. */
export interface Release {
  name: string;
  namespace: string;
  version: number;
  info: { status: string };
  chart: { metadata: { name: string; version: string } };
  config?: Record<string, unknown>;
  manifest?: string;
  hooks?: Hook[];
}

export interface Hook {
  name: string;
  kind: string;
  manifest: string;
  weight?: number;
}

export interface Deployment {
  /** `install` refuses a release that exists, `upgrade` installs one that does not, and `replace` uninstalls first. */
  mode: 'install' | 'upgrade' | 'replace';
  /** Told of the hooks before the new chart is applied. If it throws, the chart is not. */
  onHooks?: (hooks: Hook[]) => void;
  /** Helm's `--set`, for fixed values of the agent's own. */
  set?: string;
  /** Makes the chart's CRDs outlast the release. */
  keepDefinitions?: boolean;
}

/** Each helm takes some 70 MB. */
const AT_ONCE = 4;

/** Operations on releases. Those on one release run in the order in which they were asked for. */
export class Releases {
  readonly #options: ReleasesOptions;
  readonly #all = new Semaphore(AT_ONCE);
  readonly #locks = new KeyedLock();
  readonly #interruptions = new Map<string, AbortController>();

  constructor(options: ReleasesOptions) {
    this.#options = options;
  }

  deploy(request: ReleaseRequest, { mode, onHooks, set, keepDefinitions }: Deployment): Promise<Release> {
    const { helm, deployer, logins } = this.#options;
    return this.runExclusively(request, async (interrupted) => {
      const exists = mode !== 'upgrade' && (await this.#fetchMetadata(request)) !== undefined;
      if (exists && mode === 'install') throw new UserError(`release ${request.releaseName} already exist`);
      if (exists)
        await this.requireStorageKept(
          request,
          'upgrade it once with its present chart, or, to let it go, uninstall it',
        );
      return helm.withChart(request, await logins.find(request.repoUrl), async (archive) => {
        if (exists) await helm.run(['uninstall', ...toArgs(request)]);
        const flags = ['--install', '--output=json', this.#historyFlag()];
        if (mode === 'upgrade') await failAbandonedRevisions(deployer, request);
        if (await this.#needsNamespace(request.namespace)) flags.push('--create-namespace');
        if (set) flags.push(`--set=${set}`);
        const signal = AbortSignal.any([deployer.signal, interrupted]);
        const previous = mode === 'upgrade' ? await this.listObjects(request) : [];
        const stamp = { ...(await buildStamp(request, previous, this.#options)), keepDefinitions };
        const rendering = { stamp, values: request.values, reuseValues: request.reUseValues, signal };
        const upgrade = async (...more: string[]): Promise<Release> => {
          try {
            const printed = await helm.write(['upgrade', ...flags, ...more, ...toArgs(request), archive], rendering);
            return parseExact(printed) as Release;
          } catch (error) {
            throw helmSaid(error, /another operation .* is in progress$/) ? new ReleasePending(request) : error;
          }
        };
        if (onHooks) onHooks(await listHooks(upgrade('--dry-run=server')));
        return upgrade();
      });
    });
  }

  /** Fails the release's deployment, if one is under way. */
  interrupt({ namespace, releaseName }: ReleaseName, why: string): void {
    this.#interruptions.get(`${namespace}/${releaseName}`)?.abort(new UserError(why));
  }

  /** Revision 0 is the one before the present one. */
  rollback(name: ReleaseName, revision: number): Promise<Release> {
    return this.runExclusively(name, async () => {
      await this.#options.helm.write(['rollback', this.#historyFlag(), ...toArgs(name), String(revision)]);
      return this.#get(name);
    });
  }

  /** Answers what helm said, or undefined if there was no such release. */
  uninstall(name: ReleaseName): Promise<string | undefined> {
    return this.runExclusively(name, () => unlessAbsent(this.#options.helm.run(['uninstall', ...toArgs(name)])));
  }

  /** Scales the release's workloads to nothing, or back to the chart's counts. */
  setRunning(name: ReleaseName, running: boolean): Promise<void> {
    const { helm, deployer } = this.#options;
    return this.runExclusively(name, async () => {
      const manifest = await helm.run(['get', 'manifest', ...toArgs(name)]);
      for (const workload of (await parseRendered(manifest)).filter(isScalable)) {
        const { apiVersion, kind, metadata } = workload;
        const collection = { apiVersion, kind, namespace: metadata.namespace || name.namespace };
        await deployer.scale(collection, metadata.name, running ? getChartReplicas(workload) : 0);
      }
    });
  }

  find(name: ReleaseName): Promise<Release | undefined> {
    return this.runExclusively(name, () => unlessAbsent(this.#get(name)));
  }

  /** The objects of a release as it was rendered; none if there is no such release. */
  async listObjects(name: ReleaseName): Promise<Manifest[]> {
    return parseRendered(await this.#fetchManifest(name));
  }

  /** Fails if uninstalling would delete a claim or a volume, as it can for a release that has no `keep` policy. */
  async requireStorageKept(name: ReleaseName, remedy: string): Promise<void> {
    const atRisk = (await listUninstalled(await this.#fetchManifest(name))).find(isProtectedStorage);
    if (atRisk)
      throw new UserError(
        `uninstalling it would delete the ${atRisk.kind} ${atRisk.metadata.name}; to keep that, ${remedy}`,
      );
  }

  async listNames(namespace: string): Promise<string[]> {
    const states = ['--deployed', '--failed', '--pending', '--uninstalling'];
    const names = await this.#options.helm.run(['list', '--short', '--max=0', ...states, `--namespace=${namespace}`]);
    return names.split('\n').filter(Boolean);
  }

  /** Runs `work` once no earlier operation on the release is under way. */
  runExclusively<T>(
    { namespace, releaseName }: ReleaseName,
    work: (interrupted: AbortSignal) => Promise<T>,
  ): Promise<T> {
    const key = `${namespace}/${releaseName}`;
    return this.#locks.hold(key, () => {
      const interruption = new AbortController();
      this.#interruptions.set(key, interruption);
      return this.#all.take(() => work(interruption.signal)).finally(() => this.#interruptions.delete(key));
    });
  }

  async #get(name: ReleaseName): Promise<Release> {
    const status = parseExact(await this.#options.helm.run(['status', '--output=json', ...toArgs(name)])) as Release;
    // `status` leaves out the chart.
    const { chart = '', version = '' } = (await this.#fetchMetadata(name)) ?? {};
    return { ...status, chart: { metadata: { name: chart, version } } };
  }

  async #fetchMetadata(name: ReleaseName): Promise<{ chart: string; version: string } | undefined> {
    const printed = await unlessAbsent(this.#options.helm.run(['get', 'metadata', '--output=json', ...toArgs(name)]));
    return printed === undefined ? undefined : JSON.parse(printed);
  }

  async #fetchManifest(name: ReleaseName): Promise<string> {
    return (await unlessAbsent(this.#options.helm.run(['get', 'manifest', ...toArgs(name)]))) ?? '';
  }

  /** `--create-namespace` fails for a credential that may not create namespaces, even if this one exists. */
  async #needsNamespace(namespace: string): Promise<boolean> {
    const { deployer, restricted } = this.#options;
    try {
      return !restricted && !(await deployer.find(toCollection('Namespace'), namespace));
    } catch (error) {
      if (hasStatus(error, 403)) return false;
      throw error;
    }
  }

  #historyFlag(): string {
    return `--history-max=${this.#options.trimHistory ? 2 : 0}`;
  }
}

function toArgs({ namespace, releaseName }: ReleaseName): string[] {
  return [`--namespace=${namespace}`, '--', releaseName];
}

async function unlessAbsent<T>(operation: Promise<T>): Promise<T | undefined> {
  try {
    return await operation;
  } catch (error) {
    if (helmSaid(error, /release: not found$/)) return undefined;
    throw error;
  }
}

/** A dry run installs no CRDs, so it fails for a chart that uses the kinds in its own `crds` folder. */
async function listHooks(dryRun: Promise<Release>): Promise<Hook[]> {
  try {
    return (await dryRun).hooks ?? [];
  } catch (error) {
    if (helmSaid(error, /no matches for kind/)) return [];
    throw error;
  }
}

function helmSaid(error: unknown, complaint: RegExp): boolean {
  return error instanceof ProgramError && complaint.test(error.message);
}
