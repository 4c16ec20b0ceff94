import { isIPv4, isIPv6 } from 'node:net';

/** As Go's `net.JoinHostPort`: an IPv6 address gets its brackets. */
export function hostAndPort(host: string, port: number): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

/** The 4 or 16 bytes of an IP address. */
export function encodeIp(address: string): Buffer {
  if (isIPv4(address)) return Buffer.from(address.split('.').map(Number));
  // URL writes every form of an IPv6 address as hexadecimal groups with at most one gap.
  const halves = new URL(`http://[${address}]`).hostname.slice(1, -1).split('::');
  const [head = '', tail = ''] = halves.map((half) =>
    half.replace(/[^:]+:?/g, (group) => group.replace(':', '').padStart(4, '0')),
  );
  return Buffer.from(head + tail.padStart(32 - head.length, '0'), 'hex');
}
