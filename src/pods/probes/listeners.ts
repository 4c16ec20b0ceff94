import type { Cause } from '../../errors/causes.js';
import { hasCode } from '../../errors/errors.js';
import { listProcesses, selectProcessTree } from '../../host/processes.js';
import { listListeners, listSocketInodes } from '../../host/sockets.js';
import type { Probe } from '../../kube/types.js';
import { hostAndPort } from '../../net/address.js';
import { resolvePort, type Target } from './target.js';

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
