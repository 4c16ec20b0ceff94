import type { ProtoGrpcType } from '#proto/containerd-tasks.js';
import { hasCode } from '../../errors/errors.js';
import { loadDefinitions } from '../../net/protos.js';
import { type Exited, RuntimeError, UNKNOWN_OUTCOME } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { isUnimplemented, unlessGone } from '../cri/errors.js';

type Service = ProtoGrpcType['containerd']['services']['tasks']['v1']['Tasks']['service'];

const headers = { 'containerd-namespace': 'k8s.io' };

export const UNSEEN_EXIT = {
  ...UNKNOWN_OUTCOME,
  message: 'containerd did not see the container end, so its outcome is unknown.',
};

/** containerd's own view of containers' processes, beneath CRI's. */
export class Tasks {
  readonly #client: CriClient;
  readonly #service: Service;

  constructor(client: CriClient) {
    const definitions = loadDefinitions('containerd-tasks.proto');
    this.#client = client;
    this.#service = definitions['containerd.services.tasks.v1.Tasks'] as unknown as Service;
  }

  /**
   * How a started container's process ended. Undefined if it has not, or if the runtime is not containerd. Fails if
   * that cannot be told now.
   */
  async waitForExit(containerId: string, timeoutMs: number): Promise<Exited | undefined> {
    try {
      const { process } = await this.#client.invoke(this.#service.Get, { containerId }, { timeoutMs, headers });
      if (!process || process.status === 'UNKNOWN') throw new RuntimeError('Unavailable', 'its shim does not answer');
      if (process.status !== 'STOPPED') return undefined;
      const { exitStatus: exitCode, exitedAt } = process;
      const finishedAt = exitedAt ? exitedAt.seconds * 1000 + Math.round(exitedAt.nanos / 1e6) : Date.now();
      return { is: 'exited', finishedAt, exitCode, reason: exitCode === 0 ? 'Completed' : 'Error' };
    } catch (error) {
      if (isUnimplemented(error)) return undefined;
      if (!hasCode(error, 'NotFound')) throw error;
      return { is: 'exited', finishedAt: Date.now(), ...UNSEEN_EXIT };
    }
  }

  async delete(containerId: string, timeoutMs: number): Promise<void> {
    await this.#client.invoke(this.#service.Delete, { containerId }, { timeoutMs, headers }).catch(unlessGone);
  }
}
