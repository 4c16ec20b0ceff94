import type { Logger } from 'pino';
import type * as v from 'valibot';
import { errorMessage, UserError } from '../../errors/errors.js';
import { isMapping } from '../../kube/plain-data.js';
import { parseExact } from '../exact-json.js';
import { checkShape } from '../shape.js';
import type { Outbox } from './outbox.js';
import { type Command, type Packet, parseKeyNamespace } from './packet.js';
import { type Permission, requirePermission } from './permissions.js';

/** A command that is being carried out. */
export interface CommandContext extends Command {
  /** From the key; empty if that names none. */
  namespace: string;
  /** Aborts when the connection on which it came is lost. */
  connection: AbortSignal;
  /** The payload, checked. */
  read<Schema extends v.GenericSchema>(schema: Schema): v.InferOutput<Schema>;
  /** The payload's fields, unchecked; none if it is not an object. */
  fields: Record<string, unknown>;
  /** Throws if the reply is too long, which makes the command fail. The type is the command's own unless given. */
  reply(payload: unknown, type?: string): void;
}

export interface Handler {
  /** Undefined for what the link itself needs. */
  permission: Permission | undefined;
  run(call: CommandContext): Promise<void> | void;
  /** How its failure differs from the usual: type `TYPE_failed`, the command's key, and the message as payload. */
  failure?(call: CommandContext, message: string): Partial<Packet>;
}

export type Handlers = Record<string, Handler>;

export interface DispatcherOptions {
  handlers: Handlers;
  allowed: readonly Permission[];
  outbox: Outbox;
  log: Logger;
}

const MAX_UNDER_WAY = 100;
/** What the log says of a payload. The rest may be secret. */
const LOGGED_FIELDS = ['namespace', 'kind', 'name', 'podName', 'containerName', 'jobName', 'releaseName', 'chartName'];
const MAX_LOGGED_LENGTH = 300;

/** Runs the platform's commands side by side, as far as the owner allows them, and logs every one. */
export class Dispatcher {
  readonly #options: DispatcherOptions;
  readonly #underWay = new Set<Promise<void>>();

  constructor(options: DispatcherOptions) {
    this.#options = options;
  }

  dispatch(command: Command, connection: AbortSignal): void {
    const { handlers, log } = this.#options;
    const call = this.#createContext(command, connection);
    const about = { command: truncate(command.type), key: truncate(command.key) };
    const subject = LOGGED_FIELDS.map((field) => [field, truncate(call.fields[field])]);
    log.info({ ...about, ...Object.fromEntries(subject) }, 'remote command');
    const handler = Object.hasOwn(handlers, command.type) ? handlers[command.type] : undefined;
    if (!handler) return log.warn(about, 'remote command ignored: its type is unknown');

    const running = this.#run(handler, call).catch((error) => {
      const message = errorMessage(error);
      log.warn(about, `remote command failed: ${message}`);
      const usual = { type: `${command.type}_failed`, key: command.key, payload: message };
      this.#options.outbox.putFailure({ ...usual, ...handler.failure?.(call, message) });
    });
    this.#underWay.add(running);
    void running.then(() => this.#underWay.delete(running));
  }

  /** Resolves when the commands that are under way have ended. */
  async settled(): Promise<void> {
    await Promise.all(this.#underWay);
  }

  async #run(handler: Handler, call: CommandContext): Promise<void> {
    const { permission } = handler;
    if (permission) requirePermission(this.#options.allowed, permission);
    if (this.#underWay.size >= MAX_UNDER_WAY) {
      throw new UserError(`${MAX_UNDER_WAY} commands are under way already; send it again later`);
    }
    await handler.run(call);
  }

  #createContext(command: Command, connection: AbortSignal): CommandContext {
    const { type, key } = command;
    const value = parseIfJson(command.payload);
    return {
      ...command,
      connection,
      namespace: parseKeyNamespace(key),
      fields: isMapping(value) ? value : {},
      read(schema) {
        if (value === undefined) throw new UserError(`the payload of ${type} is not JSON`);
        return checkShape(schema, value, () => `the payload of ${type}`);
      },
      reply: (payload, replyType = type) => this.#options.outbox.put({ type: replyType, key, payload }),
    };
  }
}

/** The namespace that a payload names, or else its key. */
export function requireNamespace(call: CommandContext, given = ''): string {
  if (given || call.namespace) return given || call.namespace;
  throw new UserError(`${call.type} names no namespace, in its payload or its key`);
}

/** Some payloads are bare names. */
function parseIfJson(payload: string): unknown {
  try {
    return parseExact(payload);
  } catch {
    return undefined;
  }
}

function truncate(value: unknown): string | undefined {
  return typeof value === 'string' && value ? value.slice(0, MAX_LOGGED_LENGTH) : undefined;
}
