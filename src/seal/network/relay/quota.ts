// Keeps one pod from using up the relay.
import { readFileSync } from 'node:fs';
import { LIMITS } from '../limits.js';

const COUNTED = {
  outbound: { limit: LIMITS.connections, what: 'connections from the pod' },
  inbound: { limit: LIMITS.connections, what: 'connections to the pod' },
  requests: { limit: LIMITS.requests, what: 'requests under way' },
  frames: { limit: LIMITS.http2WaitingFrames, what: 'HTTP/2 frames that wait for a reader' },
  bytes: { limit: LIMITS.http2ExcessBytes, what: 'bytes of large HTTP/2 messages that wait for a reader' },
};
type Resource = keyof typeof COUNTED;

/** A connection takes two descriptors. Half of all are kept for listeners, and for pods with only a few connections. */
const SHARED_CONNECTIONS = Number(/open files\s+(\d+)/.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]) / 4;
const FEW_CONNECTIONS = 16;
let allConnections = 0;

export class Quota {
  readonly #used = { outbound: 0, inbound: 0, requests: 0, frames: 0, bytes: 0 };
  readonly #onExceeded: (reason: string) => void;
  #resets = { left: LIMITS.resets.burst as number, at: performance.now() };

  constructor(onExceeded: (reason: string) => void) {
    this.#onExceeded = onExceeded;
  }

  /** False if the pod may have no more. Otherwise the caller must `release` it. */
  take(resource: Resource, count = 1): boolean {
    const { limit, what } = COUNTED[resource];
    if (this.#used[resource] + count > limit) return this.#refuse(`more than ${limit} ${what}`);
    if (isConnection(resource)) {
      if (allConnections >= SHARED_CONNECTIONS && this.#used[resource] >= FEW_CONNECTIONS) {
        return this.#refuse("the relay is short of descriptors; raise the agent's limit on open files");
      }
      allConnections += count;
    }
    this.#used[resource] += count;
    return true;
  }

  release(resource: Resource, count = 1): void {
    this.#used[resource] -= count;
    if (isConnection(resource)) allConnections -= count;
  }

  /** Counts an HTTP/2 stream that was reset or refused. */
  countReset(): void {
    this.#refillResets();
    this.#resets.left--;
  }

  /** False while the pod has had too many resets of late. */
  allowsStream(): boolean {
    if (this.#resets.left < 0) this.#refillResets();
    if (this.#resets.left >= 0) return true;
    return this.#refuse(`more than ${LIMITS.resets.perSecond} HTTP/2 streams reset or refused in a second`);
  }

  #refillResets(): void {
    const { burst, perSecond } = LIMITS.resets;
    const at = performance.now();
    this.#resets = { left: Math.min(burst, this.#resets.left + ((at - this.#resets.at) / 1000) * perSecond), at };
  }

  #refuse(reason: string): false {
    this.#onExceeded(reason);
    return false;
  }
}

function isConnection(resource: Resource): boolean {
  return resource === 'outbound' || resource === 'inbound';
}
