import { existsSync, readdirSync } from 'node:fs';
import type { Socket } from 'node:net';
import { dirname, join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { isMountPoint, removeTree } from '../host/mounts.js';
import { bootId } from '../host/processes.js';
import { sha256 } from '../host/sha256.js';
import type { Pod, PodStatus } from '../kube/types.js';
import type { Decision, NodeSecret, PodHandle, PodHooks, PodOutcome, StartRequest } from '../pod-api/hooks.js';
import type { Run } from '../pod-api/record.js';
import type { PodEvent, PodObjects } from '../pod-api/source.js';
import type { ContainerConfig, SandboxConfig } from '../runtime/config.js';
import type { Sandbox } from '../runtime/contract.js';
import type { Admission } from './admission.js';
import { restrictObjects } from './approval/objects.js';
import { FILES } from './data/data-folder.js';
import { findInputs } from './data/inputs.js';
import { describeOverlays, type PodData, restrictMounts } from './data/mounts.js';
import { hasPublished, OutputClash, publishOutputs, withdrawOutputs } from './data/publish.js';
import type { Isolation, SealDeps } from './deps.js';
import { redactEvent, redactStatus } from './messages.js';
import { describeTraffic, explainRefusals, planPodNetwork } from './network/pod-rules.js';
import type { NetworkUsage } from './network/protocol.js';
import { PodApproval } from './pod-approval.js';
import type { PodEntry } from './pod-index.js';
import { RunRecorder, type SealFacts } from './receipts/recorder.js';

const TOKEN_ANNOTATION = 'skiff/seal';
const NODE_SECRETS: NodeSecret[] = ['domain-key', 'api-token'];

/** The seal's hooks on one pod of a control plane or of git. */
export class SealedPod implements PodHooks {
  readonly approval: PodApproval;
  readonly #pod: PodHandle;
  readonly #deps: SealDeps;
  readonly #recorder: RunRecorder;
  readonly #onClose: () => void;
  /** The sandbox whose network the relay serves, as far as this agent knows. */
  #sandboxId: string | undefined;
  #clash: string | undefined;
  /** Whether its private folders hold nothing that the owner might want. */
  #isStagingSpent = false;

  constructor(pod: PodHandle, deps: SealDeps, onClose: () => void) {
    this.approval = new PodApproval(pod, deps);
    this.#pod = pod;
    this.#deps = deps;
    this.#recorder = new RunRecorder(pod, deps.receipts, deps.layout);
    this.#onClose = onClose;
  }

  decide(request: StartRequest): Promise<Decision> {
    return this.approval.decide(request);
  }

  filterPod(pod: Pod): Pod {
    const { admission } = this.approval;
    if (!admission) return pod;
    const { labels, annotations } = admission.metadata;
    return { ...pod, metadata: { ...pod.metadata, labels, annotations } };
  }

  filterObjects(objects: PodObjects): PodObjects {
    return restrictObjects(objects, () => ({
      snapshot: this.approval.snapshot,
      digests: this.approval.admission?.objects,
    }));
  }

  listWithheldSecrets(): NodeSecret[] {
    return NODE_SECRETS.filter((secret) => !this.approval.hasRight(secret));
  }

  amendSandbox(config: SandboxConfig): void {
    const { sandboxToken, isNetworkSealed } = this.#admission;
    config.annotations[TOKEN_ANNOTATION] = sandboxToken;
    config.overlays = describeOverlays(this.#data);
    if (!isNetworkSealed) return;
    config.isolatedNetwork = { ips: [] };
    config.portMappings = [];
  }

  isSandboxOutdated({ annotations }: Sandbox): boolean {
    return annotations[TOKEN_ANNOTATION] !== this.#admission.sandboxToken;
  }

  async prepareSandbox({ id }: Sandbox): Promise<void> {
    this.#sandboxId = id;
    await this.serveNetwork();
  }

  /** Gives the relay the pod's present rules. */
  async serveNetwork(): Promise<void> {
    const { runtime, relay } = this.#deps;
    if (!runtime || !this.#admission.isNetworkSealed) return;
    const sandboxId = this.#sandboxId ?? (await runtime.listSandboxes(this.#uid)).find(({ ready }) => ready)?.id;
    if (!sandboxId) return;
    const rules = planPodNetwork(this.#pod.getPod(), this.#admission, this.#deps);
    await relay.attach(this.#uid, await runtime.isolateNetwork(sandboxId), rules);
  }

  amendContainer(config: ContainerConfig): void {
    const { grants, usesLandlock } = this.#admission;
    config.mounts = restrictMounts(config.mounts, this.#data);
    config.security.landlock = usesLandlock;
    // Without a filter, a workload could make a user namespace and try its luck with mounts there.
    if (config.security.seccomp === 'unconfined' && !grants.allow.includes('unconfined'))
      config.security.seccomp = 'runtimeDefault';
    // A workload that can mount can reach its data through a mount that nobody watches.
    if (config.security.seccomp === 'runtimeDefault' && !grants.allow.includes('unconfined'))
      config.opensFile = this.#locateOpensFile(config.name, config.attempt);
  }

  getDialer(): ((port: number) => Promise<Socket>) | undefined {
    return this.approval.admission?.isNetworkSealed ? (port) => this.#deps.relay.connect(this.#uid, port) : undefined;
  }

  beforeRestart(container: string, run: Run): Promise<void> {
    return this.#recorder.recordRestart(container, run, () => this.#gatherFacts({ [container]: run }));
  }

  async beforeFinalStatus(outcome: PodOutcome): Promise<void> {
    const { data, layout, paths, relay, log } = this.#deps;
    const { views = [], bootId: boot } = this.approval.admission ?? {};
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

  filterStatus(status: PodStatus): PodStatus {
    return this.approval.hasRight('messages') ? status : redactStatus(status);
  }

  filterEvent(event: PodEvent): PodEvent {
    return this.approval.hasRight('messages') ? event : redactEvent(event);
  }

  release(): void {
    const { log } = this.#deps;
    this.approval.release();
    if (!this.approval.admission) return;
    const { views, overlayFolder } = this.#data;
    const spent = this.#isStagingSpent ? views.flatMap(({ staging }) => (staging ? dirname(staging) : [])) : [];
    const isMounted = existsSync(join(overlayFolder, '0')) && isMountPoint(join(overlayFolder, '0'));
    const remove = async (): Promise<void> => {
      for (const folder of new Set([...(isMounted ? [overlayFolder] : []), ...spent])) await removeTree(folder);
    };
    remove().catch((error: unknown) => log.warn(`${errorMessage(error)}; it goes with the pod's logs`));
  }

  close(): void {
    this.#onClose();
  }

  /** Brings the owner's list of what the network refused up to date. Undefined if its network is not sealed. */
  async readUsage(): Promise<NetworkUsage | undefined> {
    const { admission } = this.approval;
    const usage = admission && (await this.#deps.relay.usage(this.#uid));
    if (admission && usage?.refused.length)
      this.#updateEntry({ refused: explainRefusals(planPodNetwork(this.#pod.getPod(), admission, this.#deps), usage) });
    return usage;
  }

  get #uid(): string {
    return this.#pod.getPod().metadata.uid;
  }

  get #admission(): Admission {
    const { admission } = this.approval;
    if (!admission) throw new Error('the pod has not been approved');
    return admission;
  }

  get #data(): PodData {
    const { data, layout, paths } = this.#deps;
    const { views, sandboxToken } = this.#admission;
    const overlayFolder = join(layout.pods, this.#uid, `overlays-${sandboxToken}`);
    return { data, views, overlayFolder, mountPoints: paths.mountPoints };
  }

  #locateOpensFile(container: string, attempt: number): string {
    return join(this.#deps.layout.pods, this.#uid, `opened-${container}-${attempt}`);
  }

  async #gatherFacts(runs: PodOutcome['runs']): Promise<SealFacts> {
    const { admission } = this.approval;
    if (!admission) return describeUnsealedRun(await this.#deps.getIsolation(), 'it began before the node was sealed');
    const { task, fingerprint, approval, grants, views, isolation } = admission;
    const root = this.#deps.data.realPath;
    const opensFiles = Object.entries(runs).map(([container, { attempt }]) =>
      this.#locateOpensFile(container, attempt),
    );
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
