import { type FSWatcher, watch } from 'node:fs';

/**
 * Lets a reader sleep until a folder changes. Machines run out of inotify instances and some file systems send no
 * events, so an event only shortens a wait: the reader must look again after every one.
 */
export class FolderWatch {
  readonly #folder: string;
  #watcher: FSWatcher | undefined;
  #changed = false;
  #wake: (() => void) | undefined;

  constructor(folder: string) {
    this.#folder = folder;
    this.#watch();
  }

  /** Whether the kernel reports changes, so that the reader can afford long waits. */
  get isNotified(): boolean {
    return this.#watcher !== undefined;
  }

  /** Resolves after `ms`, when `signal` aborts, or as soon as anything has changed since the last wait. */
  async wait(ms: number, signal: AbortSignal): Promise<void> {
    if (!this.#changed && !signal.aborted) {
      const timer = setTimeout(this.wake, ms);
      signal.addEventListener('abort', this.wake);
      await new Promise<void>((resolve) => {
        this.#wake = resolve;
      });
      clearTimeout(timer);
      signal.removeEventListener('abort', this.wake);
    }
    this.#changed = false;
    if (!this.#watcher) this.#watch();
  }

  /** Ends the current wait, or the next one. */
  readonly wake = (): void => {
    this.#changed = true;
    this.#wake?.();
  };

  close(): void {
    this.#watcher?.close();
    this.#watcher = undefined;
  }

  #watch(): void {
    try {
      this.#watcher = watch(this.#folder, this.wake).on('error', () => this.close());
    } catch {
      // The folder is not there yet, or inotify is used up. The next wait tries again.
    }
  }
}
