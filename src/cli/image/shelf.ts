import type { ImageStore } from '../../images/store.js';

/** What the commands need of a runtime's images. The node's own store is one such thing. */
export type Shelf = Pick<
  ImageStore,
  'inspect' | 'list' | 'pull' | 'remove' | 'load' | 'save' | 'tag' | 'addBuiltin' | 'inUse' | 'flush' | 'close'
> &
  Partial<Pick<ImageStore, 'lease' | 'release' | 'copyTo'>>;
