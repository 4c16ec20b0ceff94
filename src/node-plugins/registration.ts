// Registering a plugin whose socket has appeared in plugins_registry.
import { isAbsolute } from 'node:path';
import type { Logger } from 'pino';
import type { RegistrationDefinition } from '#proto/pluginregistration/Registration.js';
import { errorMessage } from '../errors/errors.js';
import { loadService } from '../net/protos.js';
import { type Backoff, delayAfter } from '../time/backoff.js';
import { sleep } from '../time/timers.js';
import { PluginClient } from './client.js';
import type { PluginHandler } from './contract.js';

/** Gives the handler for a type of plugin, or fails with why there is none. */
export type FindHandler = (type: string) => Promise<PluginHandler>;

const RETRY: Backoff = { initialMs: 200, maxMs: 120_000 };
const CALL = { timeoutMs: 10_000 };

let service: RegistrationDefinition | undefined;

/** Keeps the plugin behind a socket registered, until `signal` says that the socket is gone. */
export async function keepRegistered(
  socket: string,
  findHandler: FindHandler,
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  let lastFault: string | undefined;
  for (let tries = 1; !signal.aborted; tries++) {
    try {
      const { ended } = await register(socket, findHandler, signal);
      const since = performance.now();
      lastFault = undefined;
      await ended;
      if (performance.now() - since > RETRY.maxMs) tries = 1;
    } catch (error) {
      const fault = errorMessage(error);
      if (fault !== lastFault && !signal.aborted) log.warn(`cannot register ${socket}: ${fault}`);
      lastFault = fault;
    }
    await sleep(delayAfter(tries, RETRY), signal);
  }
}

async function register(
  socket: string,
  findHandler: FindHandler,
  signal: AbortSignal,
): Promise<{ ended: Promise<unknown> }> {
  service ??= loadService<RegistrationDefinition>('plugin-registration.proto', 'pluginregistration.Registration');
  const { GetInfo, NotifyRegistrationStatus } = service;
  const client = new PluginClient('the plugin', socket, signal);
  try {
    const { type, name, endpoint, supportedVersions: versions } = await client.call(GetInfo, {}, CALL);
    // Some plugins exit as soon as they hear of a refusal, without an answer.
    const notify = (error?: string): Promise<unknown> =>
      client.call(NotifyRegistrationStatus, { pluginRegistered: !error, error }, CALL).catch(() => {});
    try {
      if (endpoint && !isAbsolute(endpoint)) throw new Error('its endpoint is not an absolute path');
      const handler = await findHandler(type);
      const registered = await handler.register({ name, socket: endpoint || socket, versions }, signal);
      await notify();
      return registered;
    } catch (error) {
      await notify(errorMessage(error));
      throw error;
    }
  } finally {
    client.close();
  }
}
