// One try of one probe.
import { once } from 'node:events';
import { connect } from 'node:net';
import { hasCode, messageOf } from '../../errors/errors.js';
import type { Probe } from '../../kube/types.js';
import { withTimeout } from '../../time/timers.js';
import { expanderOf } from '../setup/expand.js';
import { hostAndPort } from '../setup/service-links.js';
import { type HttpCall, httpCallOf, httpGet } from './http.js';
import { connectionFault, MAX_OUTPUT_BYTES, portOf, type Target } from './target.js';

export type Verdict = { passed: true; warning?: string } | { passed: false; output: string };

/** Fails if the probe could not be made at all, which says nothing of the container's health. */
export async function check(probe: Probe, target: Target, stop: AbortSignal): Promise<Verdict> {
  const { exec, httpGet: http, tcpSocket, grpc } = probe;
  const timeoutSeconds = probe.timeoutSeconds || 1;
  if (exec) return checkCommand(exec.command ?? [], timeoutSeconds, target, stop);
  const inTime = <T>(work: (signal: AbortSignal) => Promise<T>): Promise<T> =>
    withTimeout(timeoutSeconds * 1000, stop, work);
  if (http) return inTime((signal) => checkHttp(httpCallOf(http, target, 'probe'), signal));
  if (tcpSocket) {
    const port = portOf(tcpSocket.port, target.container);
    return inTime((signal) => checkTcp(tcpSocket.host || target.host, port, signal));
  }
  if (!grpc) throw new Error('the probe has no handler');
  const { grpcFault } = await import('./grpc.js');
  const address = hostAndPort(target.host, portOf(grpc.port, target.container));
  const output = await inTime((signal) => grpcFault(address, grpc.service ?? '', signal));
  return output ? { passed: false, output } : { passed: true };
}

async function checkCommand(
  written: string[],
  timeoutSeconds: number,
  target: Target,
  stop: AbortSignal,
): Promise<Verdict> {
  // As with kubelet, only the values that are written in the spec are known here.
  const literals = new Map(target.container.env?.map(({ name, value = '' }) => [name, value]));
  const command = written.map(expanderOf((name) => literals.get(name)));
  try {
    const { exitCode, stdout, stderr } = await target.runtime.run(target.containerId, command, timeoutSeconds, stop);
    if (exitCode === 0) return { passed: true };
    return { passed: false, output: Buffer.concat([stdout, stderr]).toString('utf8', 0, MAX_OUTPUT_BYTES) };
  } catch (error) {
    if (!hasCode(error, 'Timeout')) throw error;
    return { passed: false, output: `command timed out: "${command.join(' ')}" timed out after ${timeoutSeconds}s` };
  }
}

/** The body of a failure stays out of the verdict, and so of events: it may hold private data. */
async function checkHttp(call: HttpCall, signal: AbortSignal): Promise<Verdict> {
  try {
    const { status, body } = await httpGet(call, signal);
    if (status < 200 || status >= 400) return { passed: false, output: `HTTP probe failed with statuscode: ${status}` };
    return status < 300
      ? { passed: true }
      : { passed: true, warning: `Probe terminated redirects, Response body: ${body}` };
  } catch (error) {
    return { passed: false, output: messageOf(error) };
  }
}

async function checkTcp(host: string, port: number, signal: AbortSignal): Promise<Verdict> {
  const socket = connect({ host, port });
  try {
    await once(socket, 'connect', { signal });
    return { passed: true };
  } catch (error) {
    const address = hostAndPort(host, port);
    return {
      passed: false,
      output: signal.aborted ? `dial tcp ${address}: i/o timeout` : connectionFault(address, error),
    };
  } finally {
    socket.destroy();
  }
}
