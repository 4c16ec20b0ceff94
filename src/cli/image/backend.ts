import type { ImageStore } from '../../images/store.js';

/** What the commands need of a runtime's images. The node's own store is one such thing. */
export type ImageBackend = Pick<
  ImageStore,
  'list' | 'pull' | 'remove' | 'load' | 'save' | 'tag' | 'addBuiltin' | 'copyImage' | 'inUse' | 'flush' | 'close'
>;
