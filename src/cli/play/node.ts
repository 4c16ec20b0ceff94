import type { Socket } from 'node:net';
import type { AgentModule, Context } from '../../agent/context.js';
import type { Config } from '../../config/config.js';
import { asText } from '../../log/console.js';
import { parseLevels } from '../../log/levels.js';
import { AgentNotRunning, ControlClient } from '../../server/control/client.js';
import type { Screen } from './screen.js';

const START_TIMEOUT_MS = 20_000;

interface NodeOptions {
  screen: Screen;
  /** Whether a node started here logs as configured. Otherwise it speaks only of trouble. */
  verbose: boolean;
  cancelled: AbortSignal;
}

/**
 * Opens a play on the agent that runs on the root folder. If there is none, one runs in this process meanwhile, with
 * no source of pods but this play: those that an earlier agent left there are neither stopped nor restarted.
 */
export async function withNode<T>(
  config: Config,
  options: NodeOptions,
  play: (socket: Socket) => Promise<T>,
): Promise<T> {
  const running = await connect(config).catch((error: unknown) => {
    if (!(error instanceof AgentNotRunning)) throw error;
  });
  if (running) {
    options.screen.say('progress', `using the agent that runs on ${config.rootDir}, with its settings`);
    return play(running);
  }

  const [{ Agent }, { modulesFor }, { playModule }] = await Promise.all([
    import('../../agent/agent.js'),
    import('../../agent/modules.js'),
    import('../../agent/modules/play.js'),
  ]);
  const modules = (context: Context): AgentModule[] => {
    const others = modulesFor(context).filter(({ name }) => name !== 'play' && name !== 'api');
    return neededFor(['control', 'play', 'pod-limits', 'departures'], [...others, playModule(context, process.pid)]);
  };
  const log = options.verbose ? config.log : { ...config.log, level: parseLevels('warn') };
  const agent = new Agent(
    { ...config, log },
    { modules, logSink: (line) => process.stderr.write(asText(line, false)) },
  );
  const stop = new AbortController();
  const ended = agent.run(stop.signal);
  try {
    await agent.waitReady({ signal: options.cancelled, timeout: START_TIMEOUT_MS });
    return await play(await connect(config));
  } finally {
    stop.abort();
    await ended;
  }
}

async function connect({ rootDir }: Config): Promise<Socket> {
  const headers = { connection: 'upgrade', upgrade: 'play/1' };
  return (await new ControlClient(rootDir).upgrade('/play', { headers, query: { pid: process.pid } })).socket;
}

function neededFor(names: string[], modules: AgentModule[]): AgentModule[] {
  const needed = new Set(names);
  for (const name of needed)
    for (const input of modules.find((it) => it.name === name)?.inputs ?? []) needed.add(input);
  return modules.filter(({ name }) => needed.has(name));
}
