import type { Socket } from 'node:net';
import { errorMessage, UserError } from '../../errors/errors.js';
import { connect, type Route } from '../../net/connect.js';
import { findProxy } from '../../net/proxy.js';
import { withTimeout } from '../../time/timers.js';

const TIMEOUT_MS = 30_000;

/** The platform's URLs hold the token, so only those with TLS go through a proxy. */
export function getPlatformRoute(address: string): Route {
  const url = new URL(address.replace(/^ws/i, 'http'));
  return { url, proxy: url.protocol === 'https:' ? findProxy(url) : undefined };
}

export async function connectToPlatform(address: string, signal: AbortSignal): Promise<Socket> {
  try {
    return await withTimeout(TIMEOUT_MS, signal, (limit) => connect(getPlatformRoute(address), limit));
  } catch (error) {
    signal.throwIfAborted();
    throw new UserError(errorMessage(error));
  }
}
