import type { Socket } from 'node:net';
import { join } from 'node:path';
import type { Pod, PodStatus } from '../kube/types.js';
import type { Decision, NodeSecret, PodHandle, PodHooks, PodOutcome, StartRequest } from '../pod-api/hooks.js';
import type { Run } from '../pod-api/record.js';
import type { PodEvent, PodObjects } from '../pod-api/source.js';
import type { ContainerConfig, SandboxConfig } from '../runtime/config.js';
import type { Sandbox } from '../runtime/contract.js';
import type { Admission } from './admission.js';
import { restrictObjects } from './approval/objects.js';
import { describeOverlays, type PodData, restrictMounts } from './data/mounts.js';
import type { SealDeps } from './deps.js';
import { redactEvent, redactStatus } from './messages.js';
import { planPodNetwork } from './network/pod-rules.js';
import { PodApproval } from './pod-approval.js';
import { PodResults } from './pod-results.js';

const TOKEN_ANNOTATION = 'skiff/seal';
const NODE_SECRETS: NodeSecret[] = ['domain-key', 'api-token'];

/** The seal's hooks on one pod of a control plane or of git. */
export class SealedPod implements PodHooks {
  readonly approval: PodApproval;
  readonly results: PodResults;
  readonly #pod: PodHandle;
  readonly #deps: SealDeps;
  readonly #onClose: () => void;
  /** The sandbox whose network the relay serves, as far as this agent knows. */
  #sandboxId: string | undefined;

  constructor(pod: PodHandle, deps: SealDeps, onClose: () => void) {
    this.approval = new PodApproval(pod, deps);
    this.results = new PodResults(pod, this.approval, deps);
    this.#pod = pod;
    this.#deps = deps;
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
      config.opensFile = this.results.locateOpensFile(config.name, config.attempt);
  }

  getDialer(): ((port: number) => Promise<Socket>) | undefined {
    return this.approval.admission?.isNetworkSealed ? (port) => this.#deps.relay.connect(this.#uid, port) : undefined;
  }

  beforeRestart(container: string, run: Run): Promise<void> {
    return this.results.recordRestart(container, run);
  }

  beforeFinalStatus(outcome: PodOutcome): Promise<void> {
    return this.results.finish(outcome);
  }

  filterStatus(status: PodStatus): PodStatus {
    return this.approval.hasRight('messages') ? status : redactStatus(status);
  }

  filterEvent(event: PodEvent): PodEvent {
    return this.approval.hasRight('messages') ? event : redactEvent(event);
  }

  release(): void {
    this.approval.release();
    if (this.approval.admission) this.results.removePrivateFolders(this.#data);
  }

  close(): void {
    this.#onClose();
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
}
