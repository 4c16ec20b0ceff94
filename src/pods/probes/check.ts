// One try of one probe.

import type { Cause } from '../../errors/causes.js';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { listProcesses, selectProcessTree } from '../../host/processes.js';
import { listListeners, listSocketInodes } from '../../host/sockets.js';
import type { Probe } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';
import { createExpander } from '../../pod-api/expand.js';
import { withTimeout } from '../../time/timers.js';
import { httpGet, RequestFailed } from './http.js';
import { buildRequest, type HttpResponse } from './http-message.js';
import { dial, isInconclusive, MAX_OUTPUT_BYTES, resolvePort, type Target } from './target.js';

export type ProbeResult = { passed: true; warning?: string } | { passed: false; output: string; error?: unknown };

/** Fails if the probe could not be made at all, which says nothing of the container's health. */
export async function runProbe(probe: Probe, target: Target, stop: AbortSignal): Promise<ProbeResult> {
  const { exec, httpGet: http, tcpSocket, grpc } = probe;
  const timeoutSeconds = probe.timeoutSeconds || 1;
  if (exec) return checkCommand(exec.command ?? [], timeoutSeconds, target, stop);
  const handler = http ?? tcpSocket ?? grpc;
  if (!handler) throw new Error('the probe has no handler');
  const port = resolvePort(handler.port, target.container);
  const rpc = grpc && (await import('./grpc.js'));
  const result = await withTimeout(timeoutSeconds * 1000, stop, async (signal): Promise<ProbeResult> => {
    if (http) return httpGet(buildRequest(http, target, 'probe'), target, signal, judgeResponse);
    if (!rpc) return checkTcp(target, tcpSocket?.host || target.host, port, signal);
    const output = await rpc.checkGrpcHealth(target, port, grpc.service ?? '', signal);
    return output ? { passed: false, output } : { passed: true };
  }).catch((error: unknown): ProbeResult => {
    if (!(error instanceof RequestFailed)) throw error;
    return { passed: false, output: error.message, error };
  });
  if (!result.passed) target.ports?.distrust(port);
  return result;
}

async function checkCommand(
  written: string[],
  timeoutSeconds: number,
  target: Target,
  stop: AbortSignal,
): Promise<ProbeResult> {
  // As with kubelet, only the values that are written in the spec are known here.
  const literals = new Map(target.container.env?.map(({ name, value = '' }) => [name, value]));
  const command = written.map(createExpander((name) => literals.get(name)));
  try {
    const { exitCode, stdout, stderr } = await target.runtime.run(target.containerId, command, timeoutSeconds, stop);
    if (exitCode === 0) return { passed: true };
    return { passed: false, output: Buffer.concat([stdout, stderr]).toString('utf8', 0, MAX_OUTPUT_BYTES) };
  } catch (error) {
    if (!hasCode(error, 'Timeout')) throw error;
    return { passed: false, output: `command timed out: "${command.join(' ')}" timed out after ${timeoutSeconds}s` };
  }
}

/**
 * The body of a failure stays out of the result, and so of events: it may hold private data. As with kubelet, a good
 * status whose body breaks off is neither a pass nor a failure.
 */
async function judgeResponse(response: HttpResponse): Promise<ProbeResult> {
  const { status } = response;
  if (status < 200 || status >= 400) return { passed: false, output: `HTTP probe failed with statuscode: ${status}` };
  const body = (await response.readBody()).toString('utf8', 0, MAX_OUTPUT_BYTES);
  return status < 300
    ? { passed: true }
    : { passed: true, warning: `Probe terminated redirects, Response body: ${body}` };
}

async function checkTcp(target: Target, host: string, port: number, signal: AbortSignal): Promise<ProbeResult> {
  try {
    (await dial(target, host, port, signal)).destroy();
    return { passed: true };
  } catch (error) {
    if (isInconclusive(error)) throw error;
    return { passed: false, output: errorMessage(error), error };
  }
}

/** If a pod refused a probe's connection, the ports that it does listen on. Undefined if they cannot be seen. */
export async function explainClosedPort(
  { httpGet, tcpSocket, grpc }: Probe,
  error: unknown,
  { podUid, container, runtime }: Target & { podUid: string },
): Promise<Cause | undefined> {
  const handler = httpGet ?? tcpSocket ?? grpc;
  if (!handler || (httpGet ?? tcpSocket)?.host || !isRefusal(error)) return undefined;
  try {
    const places = await describeListeners(await runtime.listRootPids(podUid));
    return places ? { code: 'probe-port', names: [`${resolvePort(handler.port, container)}`, places] } : undefined;
  } catch {
    // The probe's failure must count all the same.
    return undefined;
  }
}

function isRefusal(error: unknown): boolean {
  return hasCode(error, 'ECONNREFUSED') || (error instanceof Error && isRefusal(error.cause));
}

async function describeListeners(roots: number[]): Promise<string | undefined> {
  const pids = selectProcessTree(listProcesses(), ({ pid }) => roots.includes(pid)).map(({ pid }) => pid);
  if (pids.length === 0) return undefined;
  const inodes = listSocketInodes(pids);
  // Some roots are in the node's network, and some in the pod's.
  const listeners = (await Promise.all(roots.map(listListeners))).flat().filter(({ inode }) => inodes.has(inode));
  const places = listeners
    .sort((a, b) => a.port - b.port)
    .map(({ address, port }) => (['0.0.0.0', '::'].includes(address) ? `port ${port}` : hostAndPort(address, port)));
  return [...new Set(places)].join(', ') || 'no TCP port';
}
