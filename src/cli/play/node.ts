import type { Socket } from 'node:net';
import type { Config } from '../../config/config.js';
import { AgentNotRunning, ControlClient } from '../../server/control/client.js';
import { type LocalNodeOptions, withLocalNode } from '../local-node.js';
import type { Screen } from './screen.js';

/** Opens a play on the agent that runs on the root folder. If there is none, one runs in this process meanwhile. */
export async function withNode<T>(
  config: Config,
  options: LocalNodeOptions & { screen: Screen },
  play: (socket: Socket) => Promise<T>,
): Promise<T> {
  const running = await connect(config).catch((error: unknown) => {
    if (!(error instanceof AgentNotRunning)) throw error;
  });
  if (!running) return withLocalNode(config, options, async () => play(await connect(config)));
  options.screen.say('progress', `using the agent that runs on ${config.rootDir}, with its settings`);
  return play(running);
}

async function connect({ rootDir }: Config): Promise<Socket> {
  const headers = { connection: 'upgrade', upgrade: 'play/1' };
  return (await new ControlClient(rootDir).upgrade('/play', { headers, query: { pid: process.pid } })).socket;
}
