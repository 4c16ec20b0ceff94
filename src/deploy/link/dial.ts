import type { Socket } from 'node:net';
import { messageOf, UserError } from '../../errors/errors.js';
import { connect } from '../../images/registry/connect.js';
import { proxyFor } from '../../images/registry/proxy.js';
import { withTimeout } from '../../time/timers.js';

const TIMEOUT_MS = 30_000;

/** Connects to a URL's server as to a registry: trusting the machine's authorities and, for TLS, through its proxy. */
export async function dialServer(address: string, signal: AbortSignal): Promise<Socket> {
  const url = new URL(new URL(address).origin.replace(/^ws/, 'http'));
  const proxy = url.protocol === 'https:' ? proxyFor(url, undefined) : undefined;
  try {
    return await withTimeout(TIMEOUT_MS, signal, (limit) => connect({ url, proxy }, limit));
  } catch (error) {
    signal.throwIfAborted();
    // An aborted wait gives its reason as the cause.
    throw new UserError(messageOf(error instanceof Error && error.name === 'AbortError' ? error.cause : error));
  }
}
