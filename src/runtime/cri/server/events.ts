import type { Runtime, RuntimeContainer, Sandbox } from '../../contract.js';
import { toContainerStatus } from '../messages/container.js';
import { type Received, type Sent, toNanoseconds } from '../wire.js';
import { toStatusWithNodeIp } from './sandboxes.js';

type Event = Sent<'ContainerEventResponse'>;

/** Sandboxes and containers only ever move down this list, so a step that was not seen can still be told. */
const STEPS: Received<'ContainerEventResponse'>['containerEventType'][] = [
  'CONTAINER_CREATED_EVENT',
  'CONTAINER_STARTED_EVENT',
  'CONTAINER_STOPPED_EVENT',
  'CONTAINER_DELETED_EVENT',
];
const [CREATED, STARTED, STOPPED, DELETED] = [0, 1, 2, 3];

interface Progress {
  step: number;
  /** Itself, or the one that it is in. */
  sandbox: Sandbox;
  neverRan?: boolean;
}

/** Turns a runtime's changes, which only prompt a read, into CRI's events, for as long as anyone subscribes. */
export class EventFeed {
  readonly #runtime: Runtime;
  readonly #nodeIP: string;
  readonly #subscribers = new Set<(event: Event) => void>();
  #seen: Map<string, Progress> | undefined;
  #reading = false;
  #stale = false;

  constructor(runtime: Runtime, nodeIP: string) {
    this.#runtime = runtime;
    this.#nodeIP = nodeIP;
  }

  subscribe(subscriber: (event: Event) => void): () => void {
    if (this.#subscribers.size === 0) this.#seen = undefined;
    this.#subscribers.add(subscriber);
    this.refresh();
    return () => this.#subscribers.delete(subscriber);
  }

  /** Call it whenever something may have changed. */
  refresh(): void {
    this.#stale = true;
    if (!this.#reading && this.#subscribers.size > 0) void this.#catchUp();
  }

  async #catchUp(): Promise<void> {
    this.#reading = true;
    while (this.#stale) {
      this.#stale = false;
      // A failed read loses nothing: the next one tells the difference from the last good one.
      await this.#compare().catch(() => {});
    }
    this.#reading = false;
  }

  async #compare(): Promise<void> {
    const [containers, sandboxes] = await Promise.all([this.#runtime.listContainers(), this.#runtime.listSandboxes()]);
    const before = this.#seen;
    const now = indexProgress(sandboxes, containers);
    this.#seen = now;
    if (!before) return;
    const gone = [...before].filter(([id]) => !now.has(id)).reverse();
    const deleted = gone.map(([id, { sandbox }]): [string, Progress] => [
      id,
      { step: DELETED, sandbox, neverRan: true },
    ]);
    for (const [id, { step, sandbox, neverRan }] of [...now, ...deleted]) {
      for (let next = (before.get(id)?.step ?? -1) + 1; next <= step; next++) {
        if (next !== STARTED || !neverRan) this.#publish(id, next, sandbox, containers);
      }
    }
  }

  #publish(id: string, step: number, sandbox: Sandbox, containers: RuntimeContainer[]): void {
    const event: Event = {
      containerId: id,
      containerEventType: STEPS[step],
      createdAt: toNanoseconds(Date.now()),
      podSandboxStatus: toStatusWithNodeIp(sandbox, this.#nodeIP),
      containersStatuses: containers.filter(({ sandboxId }) => sandboxId === sandbox.id).map(toContainerStatus),
    };
    for (const subscriber of this.#subscribers) subscriber(event);
  }
}

function indexProgress(sandboxes: Sandbox[], containers: RuntimeContainer[]): Map<string, Progress> {
  const progress = new Map<string, Progress>();
  for (const sandbox of sandboxes) progress.set(sandbox.id, { step: sandbox.ready ? STARTED : STOPPED, sandbox });
  for (const { id, sandboxId, state } of containers) {
    const sandbox = progress.get(sandboxId)?.sandbox;
    const step = { created: CREATED, running: STARTED, unknown: STARTED, exited: STOPPED }[state.is];
    if (sandbox) progress.set(id, { step, sandbox, neverRan: state.is === 'exited' && !state.startedAt });
  }
  return progress;
}
