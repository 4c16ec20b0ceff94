import type { SandboxConfig } from '../config.js';

/** Gives sandboxes networks of their own. It records what it needs to undo its work after a crash. */
export interface PodNetwork {
  /** Why no sandbox can be attached yet, if none can. */
  notReady(): string | undefined;
  /** Wires up the network namespace at `path`, and returns its addresses. A failure leaves nothing behind. */
  attach(sandboxId: string, path: string, config: SandboxConfig): Promise<string[]>;
  /** Gives back the addresses and port mappings. `path` is absent if the namespace is gone. Safe to repeat. */
  detach(sandboxId: string, path?: string): Promise<void>;
}
