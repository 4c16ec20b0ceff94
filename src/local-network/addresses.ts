// The local network's addresses and node ports, and how a free one is picked.
import { createHash } from 'node:crypto';

export interface Range<T> {
  name: string;
  size: number;
  at(index: number): T;
}

/** Not the ranges of kubeadm, Docker or Podman, which the machine itself may need to reach. */
const POD_PREFIX = '10.213.';
const SERVICE_PREFIX = '10.214.';

/** Pods see the node's loopback clients as coming from here. */
export const NODE_ADDRESS = `${POD_PREFIX}0.1`;
export const DNS_ADDRESS = `${SERVICE_PREFIX}0.10`;

export const POD_ADDRESSES = listAddresses('pod address', POD_PREFIX);
export const SERVICE_ADDRESSES = listAddresses('cluster IP', SERVICE_PREFIX);
export const NODE_PORTS: Range<number> = { name: 'node port', size: 2768, at: (index) => 30_000 + index };

/** Leaves out x.x.0.*, for the fixed addresses, and those that end in 0 or 255, which some programs refuse. */
function listAddresses(name: string, prefix: string): Range<string> {
  return { name, size: 254 * 254, at: (index) => `${prefix}${1 + Math.floor(index / 254)}.${1 + (index % 254)}` };
}

export function isPodAddress(address: string): boolean {
  return address.startsWith(POD_PREFIX);
}

export function isLocalNetworkAddress(address: string): boolean {
  return isPodAddress(address) || address.startsWith(SERVICE_PREFIX);
}

/** Neither unspecified, loopback, multicast nor broadcast. */
export function isRoutable(address: string): boolean {
  const first = Number.parseInt(address, 10);
  return first !== 0 && first !== 127 && first < 224;
}

/** The choice follows from `key`, so it is the same after a restart unless two keys collide. */
export function pickFree<T>(range: Range<T>, key: string, isTaken: (value: T) => boolean): T {
  const start = createHash('sha256').update(key).digest().readUInt32BE();
  for (let step = 0; step < range.size; step++) {
    const value = range.at((start + step) % range.size);
    if (!isTaken(value)) return value;
  }
  throw new Error(`every ${range.name} is taken`);
}
