import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { Server, ServerCredentials, type ServerWritableStream, status } from '@grpc/grpc-js';
import { loadDefinitions } from '../../src/net/protos.js';
import { loadMethods, MESSAGE_LIMITS, type RpcName, toNanoseconds } from '../../src/runtime/cri/wire.js';
import { temporaryFolder } from './folders.js';

type Message = Record<string, any>;

const methods = loadMethods();
const events: Message = loadDefinitions('containerd-events.proto');
const tasks: Message = loadDefinitions('containerd-tasks.proto');

export function grpcError(code: status, details: string): Error {
  return Object.assign(new Error(details), { code, details });
}

/** A containerd that runs nothing, on a real socket, for the faults that a real one will not make on request. */
export class FakeCri {
  readonly endpoint = join(temporaryFolder(), 'cri.sock');
  readonly sandboxes = new Map<string, Message>();
  readonly containers = new Map<string, Message>();
  /** What the task service shows of a container, if not that it runs. */
  readonly tasks = new Map<string, Message | 'deleted'>();
  readonly calls: { name: string; request: Message; authority: string }[] = [];
  /** Stands in for a call; `proceed` does what the call would have done. */
  readonly intercept: Partial<Record<RpcName, (request: Message, proceed: () => Message) => unknown>> = {};
  readonly subscribers = new Set<ServerWritableStream<unknown, Message>>();
  /** What the verbose status shows as containerd's configuration. */
  config: Message = {};
  /** How often CRI's own events were asked for. */
  eventRequests = 0;
  #server: Server | undefined;

  async start({ withEvents = true, asCriO = false } = {}): Promise<this> {
    const server = new Server(MESSAGE_LIMITS);
    const implementation = Object.entries(this.#handlers).map(([name, handle]) => [
      name,
      (call: Message, respond: (error: unknown, response?: unknown) => void) => {
        this.calls.push({ name, request: call.request, authority: call.getHost() });
        const proceed = () => handle(call.request) ?? {};
        const answer = async () => (this.intercept[name as RpcName] ?? proceed)(call.request, proceed);
        answer().then((response) => respond(null, response), respond);
      },
    ]);
    // Without enable_pod_events, CRI-O ends the stream at once, with no error.
    if (asCriO) implementation.push(['GetContainerEvents', (stream) => this.#endEvents(stream)]);
    server.addService(methods, Object.fromEntries(implementation));
    if (withEvents && !asCriO) {
      server.addService(events['containerd.services.events.v1.Events'], {
        Subscribe: (stream: ServerWritableStream<unknown, Message>) =>
          this.subscribers.add(stream.on('close', () => this.subscribers.delete(stream))),
      });
      server.addService(tasks['containerd.services.tasks.v1.Tasks'], {
        Get: ({ request }, respond) => {
          const process = this.tasks.get(request.containerId) ?? { status: 'RUNNING' };
          respond(process === 'deleted' ? grpcError(status.NOT_FOUND, 'no running task') : null, { process });
        },
        Delete: ({ request }, respond) => {
          this.tasks.set(request.containerId, 'deleted');
          respond(null, {});
        },
      });
    }
    await new Promise((resolve) =>
      server.bindAsync(`unix:${this.endpoint}`, ServerCredentials.createInsecure(), resolve),
    );
    this.#server = server;
    return this;
  }

  stop(): void {
    this.#server?.forceShutdown();
    this.subscribers.clear();
  }

  count(name: RpcName): number {
    return this.calls.filter((call) => call.name === name).length;
  }

  /** Changes the state and tells nobody. */
  exit(id: string, exitCode: number, reason = 'Error'): void {
    this.update(id, { state: 'CONTAINER_EXITED', exitCode, reason, finishedAt: toNanoseconds(Date.now()) });
  }

  update(id: string, changes: Message): void {
    Object.assign(find(this.containers, id), changes);
  }

  publish(topic: 'exit' | 'delete' | 'oom', containerId: string, id = containerId): void {
    const value = events['containerd.services.events.v1.TaskExit'].serialize({ containerId, id });
    for (const stream of this.subscribers) stream.write({ topic: `/tasks/${topic}`, event: { value } });
  }

  #endEvents(stream: Message): void {
    this.eventRequests += 1;
    stream.end();
  }

  readonly #handlers: Partial<Record<RpcName, (request: Message) => Message | void>> = {
    Version: () => ({ runtimeName: 'containerd', runtimeVersion: '1.6.0' }),
    Status: () => ({
      status: { conditions: ['RuntimeReady', 'NetworkReady'].map((type) => ({ type, status: true })) },
      info: { config: JSON.stringify(this.config) },
    }),
    RunPodSandbox: ({ config }) => ({ podSandboxId: add(this.sandboxes, { ...config, state: 'SANDBOX_READY' }) }),
    ListPodSandbox: ({ filter }) => ({ items: select(this.sandboxes, filter) }),
    PodSandboxStatus: ({ podSandboxId }) => ({ status: find(this.sandboxes, podSandboxId) }),
    CreateContainer: ({ podSandboxId, config }) => ({
      containerId: add(this.containers, { ...config, podSandboxId, state: 'CONTAINER_CREATED' }),
    }),
    StartContainer: ({ containerId }) =>
      this.update(containerId, { state: 'CONTAINER_RUNNING', startedAt: toNanoseconds(Date.now()) }),
    RemoveContainer: ({ containerId }) => void this.containers.delete(containerId),
    UpdateContainerResources: ({ containerId, linux }) => this.update(containerId, { resources: { linux } }),
    ListContainers: ({ filter }) => ({ containers: select(this.containers, filter) }),
    ContainerStatus: ({ containerId }) => ({ status: find(this.containers, containerId) }),
    StopPodSandbox: ({ podSandboxId }) => {
      find(this.sandboxes, podSandboxId).state = 'SANDBOX_NOTREADY';
    },
    RemovePodSandbox: ({ podSandboxId }) => void this.sandboxes.delete(podSandboxId),
    ImageStatus: ({ image }) => ({ image: { id: `sha256:${'0'.repeat(64)}`, repoTags: [image.image] } }),
    ListImages: () => ({}),
    RemoveImage: () => ({}),
    PullImage: ({ image }) => ({ imageRef: image.image }),
  };
}

function add(items: Map<string, Message>, fields: Message): string {
  const id = randomBytes(32).toString('hex');
  items.set(id, { ...fields, id, createdAt: toNanoseconds(Date.now()) });
  return id;
}

function find(items: Map<string, Message>, id: string): Message {
  const item = items.get(id);
  if (!item) throw grpcError(status.NOT_FOUND, `${id} not found`);
  return item;
}

function select(items: Map<string, Message>, filter: Message | null): Message[] {
  if (!filter) return [...items.values()];
  const hasLabels = (item: Message) =>
    Object.entries(filter.labelSelector).every(([key, value]) => item.labels[key] === value);
  return [...items.values()].filter((item) => item.id.startsWith(filter.id) && hasLabels(item));
}
