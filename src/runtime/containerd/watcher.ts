import { setMaxListeners } from 'node:events';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import type { Change } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { createEventFollower, type FollowEvents, type Hint } from './events.js';
import type { Listed, OwnLists } from './lists.js';
import { POD_UID } from './marks.js';
import type { Timing } from './timing.js';

export interface WatcherOptions {
  client: CriClient;
  lists: OwnLists;
  timing: Timing;
  log: Logger;
  onChange: (change: Change) => void;
  /** After each full list: everything that the owner has, and the IDs of what it no longer has. */
  onList: (all: Listed[], gone: string[]) => void;
  /** The stream of events has broken off, as it does when the runtime restarts. */
  onGap: () => void;
}

interface Seen {
  podUid: string | undefined;
  /** As of the last full list. */
  state?: string;
}

/** From an exit's event to its showing in CRI takes a few milliseconds, or seconds on a machine under load. */
const AWAIT_EXIT = { initialMs: 2, factor: 1.5, maxMs: 250 };
const AWAIT_EXIT_TRIES = 50;
const RESUBSCRIBE_MS = 250;

/** Notices changes: at once through events, and by comparing lists for those whose events were lost. */
export class Watcher {
  readonly #options: WatcherOptions;
  readonly #stop = new AbortController();
  readonly #loops: Promise<unknown>;
  /** The newest wait for each exit. A further event starts a new one, which the older one gives way to. */
  readonly #awaitedExits = new Map<string, object>();
  #wakeRelist = new AbortController();
  #known = new Map<string, Seen>();
  #fault: string | undefined;
  #hasEvents = true;
  #urgentUntil = 0;

  constructor(options: WatcherOptions) {
    this.#options = options;
    setMaxListeners(0, this.#stop.signal); // Every call under way listens to it.
    this.#loops = Promise.all([this.#subscribe(createEventFollower(options.client)), this.#relist()]);
  }

  /** Notes what a caller has been shown, so that its going is reported even if no full list ever held it. */
  remember(id: string, podUid: string): void {
    if (!this.#known.has(id)) this.#known.set(id, { podUid });
  }

  /** Lists often for a while, since a call whose outcome is unknown may yet take effect with no event to tell of it. */
  expectChange(): void {
    this.#urgentUntil = Date.now() + this.#options.timing.actionMs;
    this.#wakeRelist.abort();
  }

  /** A caller has been told that the runtime answers, so its next outage is reported even if no list saw it return. */
  heardFromRuntime(): void {
    this.#setFault(undefined);
  }

  async stop(): Promise<void> {
    this.#stop.abort();
    this.#wakeRelist.abort();
    await this.#loops;
  }

  async #subscribe(followEvents: FollowEvents): Promise<void> {
    const { timing } = this.#options;
    const { signal } = this.#stop;
    while (!signal.aborted) {
      const outcome = await followEvents((id, hint) => void this.#handleEvent(id, hint), signal);
      this.#hasEvents = outcome !== 'unimplemented';
      if (this.#hasEvents) this.#options.onGap();
      // The runtime may have gone, and what happens before the next subscription is told to nobody.
      this.#urgentUntil = Math.max(this.#urgentUntil, Date.now() + RESUBSCRIBE_MS + timing.urgentRelistMs);
      this.#wakeRelist.abort();
      await sleep(this.#hasEvents ? RESUBSCRIBE_MS : timing.relistMs, signal);
    }
  }

  async #handleEvent(id: string, hint: Hint): Promise<void> {
    const wait = {};
    if (hint === 'exiting') this.#awaitedExits.set(id, wait);
    try {
      for (let tries = 1; tries <= AWAIT_EXIT_TRIES; tries++) {
        const found = await this.#find(id);
        if (hint === 'exiting' && this.#awaitedExits.get(id) !== wait) return;
        if (!found || hint === 'changed' || hasEnded(found))
          return this.#report(id, found ? toSeen(found) : this.#known.get(id));
        await sleep(delayAfter(tries, AWAIT_EXIT));
      }
    } catch {
      this.expectChange();
    } finally {
      if (this.#awaitedExits.get(id) === wait) this.#awaitedExits.delete(id);
    }
  }

  async #find(id: string): Promise<Listed | undefined> {
    const { lists } = this.#options;
    const { signal } = this.#stop;
    return (await lists.containers({ id }, signal))[0] ?? (await lists.sandboxes({ id }, signal))[0];
  }

  async #relist(): Promise<void> {
    const { timing } = this.#options;
    while (!this.#stop.signal.aborted) {
      this.#wakeRelist = new AbortController();
      await this.#compareLists();
      const urgent = this.#fault !== undefined || !this.#hasEvents || Date.now() < this.#urgentUntil;
      await sleep(urgent ? timing.urgentRelistMs : timing.relistMs, this.#wakeRelist.signal);
    }
  }

  async #compareLists(): Promise<void> {
    const { lists, onList } = this.#options;
    const { signal } = this.#stop;
    let listed: Listed[];
    try {
      listed = (await Promise.all([lists.sandboxes({}, signal), lists.containers({}, signal)])).flat();
    } catch (error) {
      if (!signal.aborted) this.#setFault(errorMessage(error));
      return;
    }
    const before = this.#known;
    this.#known = new Map(listed.map((item) => [item.id, toSeen(item)]));
    const gone = [...before.keys()].filter((id) => !this.#known.has(id));
    onList(listed, gone);
    this.#setFault(undefined);
    for (const item of listed) if (item.state !== before.get(item.id)?.state) this.#report(item.id, toSeen(item));
    for (const id of gone) this.#report(id, before.get(id));
  }

  #setFault(fault: string | undefined): void {
    const { client, log, onChange } = this.#options;
    const flipped = (fault === undefined) !== (this.#fault === undefined);
    this.#fault = fault;
    if (!flipped) return;
    if (fault === undefined) log.info(`the container runtime at ${client.path} answers`);
    else log.warn(fault);
    onChange({});
  }

  #report(id: string, seen: Seen | undefined): void {
    if (seen) this.#options.onChange({ podUid: seen.podUid, id });
  }
}

function toSeen({ labels, state }: Listed): Seen {
  return { podUid: labels[POD_UID], state };
}

function hasEnded({ state }: Listed): boolean {
  return state === 'CONTAINER_EXITED' || state === 'SANDBOX_NOTREADY';
}
