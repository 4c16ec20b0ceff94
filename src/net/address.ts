import { isIPv6 } from 'node:net';

/** As Go's `net.JoinHostPort`: an IPv6 address gets its brackets. */
export function hostAndPort(host: string, port: number): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}
