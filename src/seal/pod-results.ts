import { existsSync, readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { isMountPoint, removeTree } from '../host/mounts.js';
import { bootId } from '../host/processes.js';
import { sha256 } from '../host/sha256.js';
import type { PodHandle, PodOutcome } from '../pod-api/hooks.js';
import type { Run } from '../pod-api/record.js';
import { FILES } from './data/data-folder.js';
import { findInputs } from './data/inputs.js';
import { type PodData } from './data/mounts.js';
import { hasPublished, OutputClash, publishOutputs, withdrawOutputs } from './data/publish.js';
import type { Isolation, SealDeps } from './deps.js';
import { describeTraffic, explainRefusals, planPodNetwork } from './network/pod-rules.js';
import type { NetworkUsage } from './network/protocol.js';
import type { PodApproval } from './pod-approval.js';
import type { PodEntry } from './pod-index.js';
import { RunRecorder, type SealFacts } from './receipts/recorder.js';

/** What a sealed pod leaves: its outputs, its receipts, and what `agent why` says of it. */
export class PodResults {
  readonly #pod: PodHandle;
  readonly #approval: PodApproval;
  readonly #deps: SealDeps;
  readonly #recorder: RunRecorder;
  #clash: string | undefined;
  /** Whether its private folders hold nothing that the owner might want. */
  #isStagingSpent = false;

  constructor(pod: PodHandle, approval: PodApproval, deps: SealDeps) {
    this.#pod = pod;
    this.#approval = approval;
    this.#deps = deps;
    this.#recorder = new RunRecorder(pod, deps.receipts, deps.layout);
  }

  recordRestart(container: string, run: Run): Promise<void> {
    return this.#recorder.recordRestart(container, run, () => this.#gatherFacts({ [container]: run }));
  }

  /** Publishes the outputs if the pod succeeded, and queues its receipt. Safe to repeat. */
  async finish(outcome: PodOutcome): Promise<void> {
    const { data, layout, paths, relay, log } = this.#deps;
    const { views = [], bootId: boot } = this.#approval.admission ?? {};
    const { namespace, name } = this.#pod.getPod().metadata;
    // The relay is asked while the outputs are flushed.
    const facts = this.#gatherFacts(outcome.runs);
    facts.catch(() => {});
    const staged = views.flatMap(({ path, staging }) => {
      const mountPoints = views.map((view) => view.path).filter((other) => other !== path);
      return staging ? { root: join(staging, FILES), paths: ['.'], prefix: path, except: mountPoints } : [];
    });
    const manifest = join(layout.pods, this.#uid, 'published.json');
    const publishes = outcome.phase === 'Succeeded' || hasPublished(manifest);
    let skipped: string[] = [];
    if (publishes) {
      skipped = await publishOutputs({
        dataDir: data.realPath,
        views,
        ledger: join(paths.published, sha256(`${namespace}/${name}`)),
        manifest,
        hasRebooted: boot !== bootId(),
        record: async (outputs) => this.#recorder.recordEnd(outcome, { ...(await facts), outputs }),
      }).catch((error: unknown) => this.#refuseOutputs(error));
    } else {
      await withdrawOutputs({ dataDir: data.realPath, views });
      await this.#recorder.recordEnd(outcome, { ...(await facts), unpublished: staged });
    }
    const kept = publishes && skipped.length === 0 ? [] : staged.filter(({ root }) => holdsAnything(root));
    this.#isStagingSpent = kept.length === 0;
    if (kept.length > 0)
      this.#updateEntry({
        unpublished: { folders: kept.map(({ root }) => root), skipped: skipped.slice(0, 20), clash: this.#clash },
      });
    // The relay hears this before it can hear of a later task that is given the same ports.
    relay
      .detach(this.#uid)
      .catch((error: unknown) => log.warn(`pod ${namespace}/${name} keeps its ports for now: ${errorMessage(error)}`));
  }

  /** Call it when nothing of the pod runs any more. Outputs that were not published stay. */
  removePrivateFolders({ views, overlayFolder }: PodData): void {
    const { log } = this.#deps;
    const spent = this.#isStagingSpent ? views.flatMap(({ staging }) => (staging ? dirname(staging) : [])) : [];
    const isMounted = existsSync(join(overlayFolder, '0')) && isMountPoint(join(overlayFolder, '0'));
    const remove = async (): Promise<void> => {
      for (const folder of new Set([...(isMounted ? [overlayFolder] : []), ...spent])) await removeTree(folder);
    };
    remove().catch((error: unknown) => log.warn(`${errorMessage(error)}; it goes with the pod's logs`));
  }

  /** Brings the owner's list of what the network refused up to date. Undefined if its network is not sealed. */
  async readUsage(): Promise<NetworkUsage | undefined> {
    const { admission } = this.#approval;
    const usage = admission && (await this.#deps.relay.usage(this.#uid));
    if (admission && usage?.refused.length)
      this.#updateEntry({ refused: explainRefusals(planPodNetwork(this.#pod.getPod(), admission, this.#deps), usage) });
    return usage;
  }

  locateOpensFile(container: string, attempt: number): string {
    return join(this.#deps.layout.pods, this.#uid, `opened-${container}-${attempt}`);
  }

  get #uid(): string {
    return this.#pod.getPod().metadata.uid;
  }

  async #gatherFacts(runs: PodOutcome['runs']): Promise<SealFacts> {
    const { admission } = this.#approval;
    if (!admission) return describeUnsealedRun(await this.#deps.getIsolation(), 'it began before the node was sealed');
    const { task, fingerprint, approval, grants, views, isolation } = admission;
    const root = this.#deps.data.realPath;
    const opensFiles = Object.entries(runs).map(([container, { attempt }]) => this.locateOpensFile(container, attempt));
    const inputs = this.#deps.runtime && { root, ...findInputs(root, grants, views, opensFiles) };
    const usage = await this.readUsage();
    const isUncounted = admission.isNetworkSealed && (usage?.incomplete ?? true);
    const notEnforced = [
      ...isolation.notEnforced,
      ...(isUncounted ? ['counting: a relay ended, so the figures of traffic are lower bounds'] : []),
    ];
    return {
      task:
        task.id === undefined
          ? undefined
          : {
              id: task.id,
              initiator: task.initiator,
              inputDigest: task.inputDigest === undefined ? undefined : { sha256: task.inputDigest },
            },
      fingerprint,
      approval: { name: approval.name, digest: { sha256: approval.digest } },
      inputs,
      outputs: [],
      unpublished: [],
      ...describeTraffic(usage),
      isolation: { ...isolation, notEnforced },
    };
  }

  #refuseOutputs(error: unknown): never {
    if (error instanceof OutputClash) this.#clash = error.path;
    throw error;
  }

  #updateEntry(change: Partial<PodEntry>): void {
    const { admitted, log } = this.#deps;
    try {
      const entry = admitted.read(this.#pod.getPod().metadata);
      if (entry) admitted.write({ ...entry, ...change });
    } catch (error) {
      log.warn(`cannot record what "agent why" is to say of pod ${this.#uid}: ${errorMessage(error)}`);
    }
  }
}

/** The facts of a run that the seal did not govern. `cause` is a clause. */
export function describeUnsealedRun({ runtime, name }: Isolation, cause: string): SealFacts {
  const notEnforced = [`approval, grants of data and the sealed network: ${cause}`];
  const isolation = { runtime, mechanisms: name ? [name] : [], notEnforced };
  return { outputs: [], unpublished: [], peers: [], refused: [], isolation };
}

function holdsAnything(folder: string): boolean {
  try {
    return readdirSync(folder).length > 0;
  } catch {
    // The task may have closed it.
    return existsSync(folder);
  }
}
