import {
  type handleUnaryCall,
  Server,
  ServerCredentials,
  type ServerWritableStream,
  status,
  type UntypedServiceImplementation,
} from '@grpc/grpc-js';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../../errors/errors.js';
import { listenPrivately } from '../../../net/private-socket.js';
import { waitAtMost } from '../../../time/timers.js';
import type { Runtime } from '../../contract.js';
import { parseSocketPath } from '../endpoint.js';
import { toStatus } from '../errors.js';
import { loadMethods, MESSAGE_LIMITS, type RpcName, type Sent } from '../wire.js';
import { commandHandlers } from './commands.js';
import { containerHandlers } from './containers.js';
import { EventFeed } from './events.js';
import type { Handlers } from './handlers.js';
import { imageHandlers } from './images.js';
import { sandboxHandlers } from './sandboxes.js';
import { statsHandlers } from './stats.js';
import { statusHandlers } from './status.js';
import { StreamingServer } from './streaming.js';

export interface CriServerOptions {
  runtime: Runtime;
  /** A path, or `unix://PATH`. */
  endpoint: string;
  /** The address of pods that have no network of their own. */
  nodeIP: string;
  log: Logger;
}

export interface CriServer {
  path: string;
  /** Lets the calls under way end, for a moment. The runtime is the caller's to close. */
  close(): Promise<void>;
}

const SHUTDOWN_GRACE_MS = 2000;
/** A subscriber that falls this far behind is cut off, and so learns that it must list again. */
const MAX_UNREAD_EVENTS = 1000;
/** A runtime need not announce what its own caller did. */
const CHANGING_CALLS = /^(Run|Create|Start|Stop|Remove)(PodSandbox|Container)$/;

/** Serves a runtime and its images as CRI v1. It applies no policy: whoever can open the socket may ask for anything. */
export async function serveCri({ runtime, endpoint, nodeIP, log }: CriServerOptions): Promise<CriServer> {
  const path = parseSocketPath(endpoint);
  const methods = loadMethods();
  const streaming = new StreamingServer();
  const events = new EventFeed(runtime, nodeIP);
  const handlers: Handlers = {
    ...statusHandlers(runtime),
    ...sandboxHandlers(runtime, nodeIP),
    ...containerHandlers(runtime),
    ...commandHandlers(runtime, streaming),
    ...statsHandlers(runtime, (await runtime.images.usage()).path),
    ...imageHandlers(runtime.images),
  };
  const subscriptions = new Set<EventStream>();
  const implementation: UntypedServiceImplementation = {
    GetContainerEvents: (stream: EventStream) => sendEvents(events, stream, subscriptions),
  };
  for (const name of Object.keys(handlers) as RpcName[]) {
    implementation[name] = unary(name, handlers, log, CHANGING_CALLS.test(name) ? () => events.refresh() : undefined);
  }

  const grpc = new Server({ ...MESSAGE_LIMITS, 'grpc.enable_channelz': 0 });
  grpc.addService(methods, implementation);
  const connections = grpc.createConnectionInjector(ServerCredentials.createInsecure());
  await streaming.listen();
  const listener = await listenPrivately(path, (socket) => connections.injectConnection(socket)).catch((error) => {
    streaming.close();
    throw new UserError(`cannot listen on ${path}: ${errorMessage(error)}; choose another path with --listen`, {
      cause: error,
    });
  });
  const unwatch = runtime.onChange(() => events.refresh());

  return {
    path,
    async close() {
      unwatch();
      listener.close();
      streaming.close();
      for (const stream of subscriptions) stream.end();
      await waitAtMost(SHUTDOWN_GRACE_MS, undefined, new Promise((resolve) => grpc.tryShutdown(resolve)));
      grpc.forceShutdown();
    },
  };
}

function unary(name: RpcName, handlers: Handlers, log: Logger, after?: () => void): handleUnaryCall<object, object> {
  return (call, respond) => {
    const abandoned = new AbortController();
    const abandon = (): void => abandoned.abort();
    call.once('cancelled', abandon);
    const answer: Promise<object> = handlers[name](call.request as never, abandoned.signal);
    answer
      .finally(() => {
        call.off('cancelled', abandon);
        after?.();
      })
      .then(
        (response) => respond(null, response),
        (error: unknown) => {
          const failure = toStatus(error);
          log[failure.code === status.UNKNOWN ? 'warn' : 'debug'](`${name} failed: ${failure.details}`);
          respond(failure);
        },
      );
  };
}

type EventStream = ServerWritableStream<unknown, Sent<'ContainerEventResponse'>>;

function sendEvents(events: EventFeed, stream: EventStream, open: Set<EventStream>): void {
  const unsubscribe = events.subscribe((event) => {
    if (stream.writableEnded) return;
    if (stream.writableLength < MAX_UNREAD_EVENTS) stream.write(event);
    else stream.emit('error', { code: status.RESOURCE_EXHAUSTED, details: 'events were not read in time' });
  });
  open.add(stream);
  stream.once('close', () => {
    unsubscribe();
    open.delete(stream);
  });
}
