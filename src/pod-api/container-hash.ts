import type { Container } from '../kube/types.js';

/** The annotation by which kubelet tells whether a container still matches its spec. It restarts one that does not. */
export const CONTAINER_HASH = 'io.kubernetes.container.hash';

/** kubelet's hash since 1.31: 32-bit FNV-1a of how Go prints the bytes of the image and the name, as JSON. */
export function hashContainer({ image = '', name }: Pick<Container, 'image' | 'name'>): string {
  const printed = `([]uint8)[${Buffer.from(JSON.stringify({ image, name })).join(' ')}]`;
  let hash = 0x811c9dc5;
  for (const byte of Buffer.from(printed)) hash = Math.imul(hash ^ byte, 0x01000193);
  return (hash >>> 0).toString(16);
}
