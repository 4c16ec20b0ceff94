import { hasCode, messageOf } from '../../errors/errors.js';
import type { Container } from '../../kube/types.js';
import type { Runtime } from '../../runtime/contract.js';

/** The running container that a probe or hook is for. */
export interface Target {
  container: Container;
  containerId: string;
  /** The pod's address. */
  host: string;
  runtime: Pick<Runtime, 'run' | 'runHook'>;
}

/** The Kubernetes release whose kubelet the agent's requests pass for. Servers tell probes apart by it. */
export const USER_AGENT_VERSION = '1.34';

/** The most of a command's output or a response's body that is kept. */
export const MAX_OUTPUT_BYTES = 10 * 1024;

/** A port given by number, or by the name of one of the container's ports. */
export function portOf(written: string | number, { ports }: Container): number {
  const port = ports?.find(({ name }) => name === written)?.containerPort ?? Number(written);
  if (Number.isNaN(port)) throw new Error(`port "${written}" not found among the container's ports`);
  if (!Number.isInteger(port) || port < 1 || port > 65_535) throw new Error(`invalid port number: ${port}`);
  return port;
}

/** Why a connection failed, in kubelet's words for the causes that people search for. */
export function connectionFault(address: string, error: unknown): string {
  return hasCode(error, 'ECONNREFUSED') ? `dial tcp ${address}: connect: connection refused` : messageOf(error);
}
