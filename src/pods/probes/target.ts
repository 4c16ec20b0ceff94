import { once } from 'node:events';
import { connect, type Socket } from 'node:net';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import type { Container } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';
import { type Runtime, RuntimeError } from '../../runtime/contract.js';
import { untilAborted } from '../../time/timers.js';

/** The running container that a probe or hook is for. */
export interface Target {
  container: Container;
  containerId: string;
  /** The pod's address. */
  host: string;
  /** The way to the pod's own ports, where a plain connection to `host` may reach someone else. */
  ports?: PodPorts;
  runtime: Pick<Runtime, 'run' | 'runHook' | 'listRootPids'>;
}

export interface PodPorts {
  dial(port: number, signal: AbortSignal): Promise<Socket>;
  /** Says that an answer from this port was bad, and so may not have been the pod's. */
  distrust(port: number): void;
}

/** The Kubernetes release whose kubelet the agent's requests pass for. Servers tell probes apart by it. */
export const USER_AGENT_VERSION = '1.34';

/** The most of a command's output or a response's body that is kept. */
export const MAX_OUTPUT_BYTES = 10 * 1024;

/** A port given by number, or by the name of one of the container's ports. */
export function resolvePort(written: string | number, { ports }: Container): number {
  const port = ports?.find(({ name }) => name === written)?.containerPort ?? Number(written);
  if (Number.isNaN(port)) throw new Error(`port "${written}" not found among the container's ports`);
  if (!Number.isInteger(port) || port < 1 || port > 65_535) throw new Error(`invalid port number: ${port}`);
  return port;
}

/** Connects for a probe or hook. Another host than the pod's is its author's choice, and is taken as it is. */
export async function dial(target: Target, host: string, port: number, signal: AbortSignal): Promise<Socket> {
  const { ports } = target;
  return ports && host === target.host ? ports.dial(port, signal) : dialTcp(host, port, signal);
}

export async function dialTcp(host: string, port: number, signal: AbortSignal): Promise<Socket> {
  // Whoever reads the socket learns of a later error.
  const socket = connect({ host, port }).on('error', () => {});
  try {
    await once(socket, 'connect', { signal });
    return socket;
  } catch (error) {
    socket.destroy();
    throw describeDialError(error, hostAndPort(host, port), signal);
  }
}

/** The ports of a pod that only `dialer` can reach. `host` is its address, for messages. */
export function dialThrough(dialer: (port: number) => Promise<Socket>, host: string): PodPorts {
  return {
    distrust() {},
    async dial(port, signal) {
      const dialling = dialer(port);
      const socket = await Promise.race([dialling, untilAborted(signal)]).catch((error: unknown) => {
        if (hasCode(error, 'ECONNREFUSED')) throw describeDialError(error, hostAndPort(host, port), signal);
        throw new RuntimeError('Unavailable', errorMessage(error), { cause: error });
      });
      if (socket) return socket;
      dialling.then((late) => late.destroy()).catch(() => {});
      throw describeDialError(signal.reason, hostAndPort(host, port), signal);
    },
  };
}

/** In kubelet's words for the causes that people search for. */
function describeDialError(error: unknown, address: string, signal: AbortSignal): unknown {
  if (!signal.aborted && !hasCode(error, 'ECONNREFUSED')) return error;
  const cause = signal.aborted ? 'i/o timeout' : 'connect: connection refused';
  return new Error(`dial tcp ${address}: ${cause}`, { cause: error });
}

/** Whether the fault is the node's, and so says nothing of the container. */
export function isInconclusive(error: unknown): boolean {
  return error instanceof RuntimeError || isResourceExhausted(error);
}
