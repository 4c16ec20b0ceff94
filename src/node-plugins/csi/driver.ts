// A CSI driver's node service, on the wire.
import type { NodeDefinition } from '#proto/csi/v1/Node.js';
import type { NodeCapabilities__Output } from '#proto/csi/v1/NodeCapabilities.js';
import type { NodeInfo__Output as NodeInfo } from '#proto/csi/v1/NodeInfo.js';
import type { PublishRequest } from '#proto/csi/v1/PublishRequest.js';
import type { StageRequest } from '#proto/csi/v1/StageRequest.js';
import { hasCode } from '../../errors/errors.js';
import { loadService } from '../../net/protos.js';
import type { OnStep } from '../../time/long-call.js';
import { PluginClient, PluginError } from '../client.js';

export type Capability = NonNullable<NodeCapabilities__Output['capabilities'][number]['rpc']>['type'];

/** kubelet's. */
const TIMEOUT_MS = 120_000;

let service: NodeDefinition | undefined;

/** Each call has a connection of its own, so a driver may restart behind its socket. */
export class CsiDriver {
  readonly name: string;
  readonly #socket: string;
  readonly #signal: AbortSignal;

  constructor(name: string, socket: string, signal: AbortSignal) {
    this.name = name;
    this.#socket = socket;
    this.#signal = signal;
  }

  getInfo(): Promise<NodeInfo> {
    return this.#call('NodeGetInfo', {});
  }

  async getCapabilities(onStep: OnStep): Promise<Set<Capability>> {
    const { capabilities } = await this.#call('NodeGetCapabilities', {}, onStep);
    return new Set(capabilities.flatMap(({ rpc }) => rpc?.type ?? []));
  }

  async stage(request: StageRequest, onStep: OnStep): Promise<void> {
    await this.#call('NodeStageVolume', request, onStep, Object.values(request.secrets ?? {}));
  }

  /** `tokens` are those in the request's volume context. */
  async publish(request: PublishRequest, tokens: string[], onStep: OnStep): Promise<void> {
    await this.#call('NodePublishVolume', request, onStep, [...tokens, ...Object.values(request.secrets ?? {})]);
  }

  async unpublish(volumeId: string, targetPath: string, onStep: OnStep): Promise<void> {
    await this.#call('NodeUnpublishVolume', { volumeId, targetPath }, onStep).catch(ignoreUnknownVolume);
  }

  async unstage(volumeId: string, stagingTargetPath: string, onStep: OnStep): Promise<void> {
    await this.#call('NodeUnstageVolume', { volumeId, stagingTargetPath }, onStep).catch(ignoreUnknownVolume);
  }

  async #call<Name extends keyof NodeDefinition & `Node${string}`>(
    name: Name,
    request: Parameters<NodeDefinition[Name]['requestSerialize']>[0],
    onStep?: OnStep,
    secrets?: string[],
  ): Promise<ReturnType<NodeDefinition[Name]['responseDeserialize']>> {
    service ??= loadService<NodeDefinition>('csi.proto', 'csi.v1.Node');
    const client = new PluginClient(`CSI driver ${this.name}`, this.#socket, this.#signal);
    onStep?.(`${client.subject} to answer ${name}`);
    try {
      return await client.call(service[name] as never, request, { timeoutMs: TIMEOUT_MS, secrets });
    } finally {
      client.close();
    }
  }
}

/** Whether a driver has refused a call. After any other failure it may have done the work, or may still. */
export function isRefusal(error: unknown): boolean {
  const uncertain = ['CANCELLED', 'DEADLINE_EXCEEDED', 'UNAVAILABLE', 'RESOURCE_EXHAUSTED', 'ABORTED'];
  return error instanceof PluginError && !hasCode(error, ...uncertain);
}

/** The caller still checks that nothing is mounted. */
function ignoreUnknownVolume(error: unknown): void {
  if (!hasCode(error, 'NOT_FOUND')) throw error;
}
