import type { Socket } from 'node:net';
import { createInterface } from 'node:readline';
import type { Config } from '../../config/config.js';
import { AgentNotRunning, ControlClient } from '../../server/control/client.js';
import type { PlayEvent, PlayRequest } from '../../sources/manifests/play-protocol.js';
import type { Screen } from './screen.js';

/** Set for a copy of the command that is to be the node of detached plays. */
export const BACKGROUND_VARIABLE = '_SKIFF_BACKGROUND_NODE';

/** What every way of playing works with. */
export interface PlayContext {
  config: Config;
  screen: Screen;
  /** Its reason is a signal's name, or `timeout`. */
  cancelled: AbortSignal;
  verbose: boolean;
}

export async function connect({ rootDir }: Config): Promise<Socket> {
  const headers = { connection: 'upgrade', upgrade: 'play/1' };
  return (await new ControlClient(rootDir).upgrade('/play', { headers, query: { pid: process.pid } })).socket;
}

/** Undefined if no agent runs on the root folder. */
export function tryConnect(config: Config): Promise<Socket | undefined> {
  return connect(config).catch((error: unknown) => {
    if (!(error instanceof AgentNotRunning)) throw error;
    return undefined;
  });
}

/** Passes each of the node's events to `onEvent`, and resolves when the connection closes. */
export function sendPlayRequest(
  socket: Socket,
  request: PlayRequest,
  onEvent: (event: PlayEvent) => void,
): Promise<void> {
  socket.write(`${JSON.stringify(request)}\n`);
  createInterface({ input: socket })
    .on('error', () => {})
    .on('line', (line) => onEvent(JSON.parse(line)));
  return new Promise((resolve) => socket.once('close', () => resolve()));
}
