import { hasCode } from '../../errors/errors.js';
import { formatBytes } from '../../kube/quantity.js';
import { Semaphore } from '../../time/semaphore.js';
import { sleep, untilAborted, withTimeout } from '../../time/timers.js';
import type { RunState, RuntimeContainer, Sandbox } from '../contract.js';
import type { CriClient } from '../cri/client.js';
import { fromContainer } from '../cri/messages/container.js';
import { fromSandboxStatus } from '../cri/messages/sandbox.js';
import { fromNanoseconds, type Received } from '../cri/wire.js';
import type { OwnLists } from './lists.js';
import { IMAGE_NAME, ISOLATED_NETWORK, POD_UID, UNENFORCED } from './marks.js';
import { UNSEEN_EXIT } from './tasks.js';
import type { Timing } from './timing.js';

const READS_AT_ONCE = 16;

/** containerd gets an OOM kill as an event of its own, which may arrive shortly after the exit. */
const LATE_REASON = { awaitedMs: 100, acceptedMs: 10_000 };

/**
 * Answers what exists. Each answer starts from a fresh list, so it is never older than the caller's last action; the
 * details that lists lack are asked for only when a state has changed.
 */
export class Inventory {
  readonly #client: CriClient;
  readonly #lists: OwnLists;
  readonly #timing: Timing;
  readonly #sandboxes = new StatusCache((id) => this.#readSandbox(id));
  readonly #containers = new StatusCache((id) => this.#readContainer(id));

  constructor(client: CriClient, lists: OwnLists, timing: Timing) {
    this.#client = client;
    this.#lists = lists;
    this.#timing = timing;
  }

  async sandboxes(podUid?: string): Promise<Sandbox[]> {
    return mapPresent(await this.#lists.sandboxes({ podUid }), async (listed) => {
      const status = await this.#withListTimeout(podUid, this.#sandboxes.get(listed));
      if (status === 'late') return fromSandboxStatus({ ...listed, network: null, linux: null });
      return status && describeSandbox(status);
    });
  }

  async newSandbox(id: string): Promise<Sandbox | undefined> {
    const status = await this.#sandboxes.get({ id, state: 'SANDBOX_READY' });
    return status && describeSandbox(status);
  }

  async containers(podUid?: string): Promise<RuntimeContainer[]> {
    return mapPresent(await this.#lists.containers({ podUid }), async (listed) => {
      const status = await this.#withListTimeout(podUid, this.#containers.get(listed));
      if (status === 'late') return describe(listed, undefined);
      if (status && mayGetReason(status)) this.#containers.forget(listed.id);
      return status && describe(listed, status);
    });
  }

  /** For a change that leaves the state as it was. */
  forget(id: string): void {
    this.#sandboxes.forget(id);
    this.#containers.forget(id);
  }

  keepOnly(ids: ReadonlySet<string>): void {
    this.#sandboxes.keepOnly(ids);
    this.#containers.keepOnly(ids);
  }

  /** One pod's caller needs the truth or a failure. A caller that asks for all must not be held up by one of them. */
  #withListTimeout<Status>(podUid: string | undefined, status: Promise<Status>): Promise<Status | 'late'> {
    if (podUid !== undefined) return status;
    const late = (): 'late' => 'late';
    return withTimeout(this.#timing.stragglerMs, undefined, (signal) =>
      Promise.race([status.catch(late), untilAborted(signal).then(late)]),
    );
  }

  async #readSandbox(podSandboxId: string): Promise<Received<'PodSandboxStatus'> | undefined> {
    return unwrapStatus(this.#client.call('PodSandboxStatus', { podSandboxId }, { timeoutMs: this.#timing.readMs }));
  }

  async #readContainer(containerId: string): Promise<Received<'ContainerStatus'> | undefined> {
    const read = (): Promise<Received<'ContainerStatus'> | undefined> =>
      unwrapStatus(this.#client.call('ContainerStatus', { containerId }, { timeoutMs: this.#timing.readMs }));
    const status = await read();
    if (!status || !mayGetReason(status)) return status;
    await sleep(Math.max(0, LATE_REASON.awaitedMs - ageOfExit(status)));
    return read();
  }
}

function describeSandbox(status: Received<'PodSandboxStatus'>): Sandbox {
  const sandbox = fromSandboxStatus(status);
  const isolated = sandbox.annotations[ISOLATED_NETWORK];
  return isolated === undefined ? sandbox : { ...sandbox, ips: isolated.split(',').filter(Boolean) };
}

function describe(listed: Received<'Container'>, status: Received<'ContainerStatus'> | undefined): RuntimeContainer {
  const container = fromContainer(listed, status, listed.labels[POD_UID] ?? '');
  const { [IMAGE_NAME]: imageName = container.imageName, [UNENFORCED]: unenforced } = listed.annotations;
  return {
    ...container,
    imageName,
    state: normalizeState(container),
    ...(unenforced && { unenforced: unenforced.split('\n') }),
  };
}

/** The order to start was sent, but its caller or the shim went away before the answer came. */
const START_CUT_SHORT = /^failed to start containerd task .*(context canceled|deadline exceeded|ttrpc: closed)/s;
/** The same, before that order was sent. */
const START_CALLED_OFF = /^failed to (create|wait for) containerd task.*(context canceled|ttrpc: closed)/s;

/**
 * containerd calls a start failed when it was only cut short, and has a reason of its own for an exit that it did not
 * see. And it says that memory ran out, but not whose.
 */
function normalizeState({ state, resources: { memoryLimitBytes } }: RuntimeContainer): RunState {
  if (state.is !== 'exited') return state;
  if (state.reason === 'StartError' && START_CUT_SHORT.test(state.message ?? '')) {
    const message = `The container's start was cut short, so it may have run, and its outcome is unknown: ${state.message}`;
    return { ...state, ...UNSEEN_EXIT, message };
  }
  if (state.reason === 'StartError' && START_CALLED_OFF.test(state.message ?? ''))
    return { ...state, wasCalledOff: true };
  if (state.reason === 'Unknown') return { ...state, ...UNSEEN_EXIT };
  if (state.reason !== 'OOMKilled' || state.message) return state;
  const message = memoryLimitBytes
    ? `The container ran out of memory. Its limit is ${formatBytes(memoryLimitBytes)}; raise resources.limits.memory.`
    : "The container has no memory limit, and the node's memory ran out. Give the node more, or run less at once.";
  return { ...state, message };
}

/** Whether it has just died of SIGKILL, and nobody has said why yet. */
function mayGetReason(status: Received<'ContainerStatus'>): boolean {
  return status.exitCode === 137 && status.reason === 'Error' && ageOfExit(status) < LATE_REASON.acceptedMs;
}

function ageOfExit({ finishedAt }: Received<'ContainerStatus'>): number {
  return Math.abs(Date.now() - fromNanoseconds(finishedAt));
}

async function unwrapStatus<Status>(response: Promise<{ status: Status | null }>): Promise<Status | undefined> {
  try {
    return (await response).status ?? undefined;
  } catch (error) {
    if (hasCode(error, 'NotFound')) return undefined;
    throw error;
  }
}

/** Maps a few items at a time, and leaves out those that have gone since the list. */
async function mapPresent<Item, Result>(
  items: Item[],
  map: (item: Item) => Promise<Result | undefined>,
): Promise<Result[]> {
  const reads = new Semaphore(READS_AT_ONCE);
  const results: (Result | undefined)[] = await Promise.all(items.map((item) => reads.take(() => map(item))));
  return results.filter((result) => result !== undefined);
}

interface Stated {
  state: string;
}

/**
 * Remembers the status of sandboxes or containers for as long as lists show them in the same state.
 * Callers that want the same status share one call, so a call that hangs is never piled upon.
 */
class StatusCache<Status extends Stated> {
  readonly #entries = new Map<string, { state: string; status: Promise<Status | undefined> }>();
  readonly #read: (id: string) => Promise<Status | undefined>;

  /** `read` resolves with undefined for what is gone. */
  constructor(read: (id: string) => Promise<Status | undefined>) {
    this.#read = read;
  }

  /** A status at least as new as the list that gave `id` and `state`. */
  get({ id, state }: { id: string } & Stated): Promise<Status | undefined> {
    const known = this.#entries.get(id);
    if (known?.state === state) return known.status;
    const entry = { state, status: this.#read(id) };
    const drop = (): void => {
      if (this.#entries.get(id) === entry) this.forget(id);
    };
    this.#entries.set(id, entry);
    entry.status.then((status) => {
      if (status) entry.state = status.state;
      else drop();
    }, drop);
    return entry.status;
  }

  forget(id: string): void {
    this.#entries.delete(id);
  }

  /** Forgets all that a full list no longer shows. */
  keepOnly(ids: ReadonlySet<string>): void {
    for (const id of this.#entries.keys()) if (!ids.has(id)) this.forget(id);
  }
}
