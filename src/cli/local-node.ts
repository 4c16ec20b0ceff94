// A node in the command's own process, for commands that also work while no agent runs.
import type { AgentModule, Context } from '../agent/context.js';
import type { Config } from '../config/config.js';
import { formatAsText } from '../log/console.js';
import { parseLevels } from '../log/levels.js';
import type { PlayHost } from '../sources/manifests/play.js';

const START_TIMEOUT_MS = 20_000;

/** The settings that say how such a node reaches its containers. */
export const RUNTIME_FLAGS = '--runtime --containerd --isolation --cgroup-parent --cni-conf-dir --cni-bin-dir'.split(
  ' ',
);

export interface LocalNodeOptions {
  /** Whether it logs as configured. Otherwise it logs only warnings and errors. */
  verbose: boolean;
  cancelled?: AbortSignal;
  /** Whose plays it takes; this process's alone unless given. */
  host?: PlayHost;
}

/**
 * Runs a node on the root folder for as long as `use` takes. It contacts no control plane, and takes pods from no
 * source but plays: those that an earlier agent left there are neither stopped nor restarted.
 */
export async function withLocalNode<T>(config: Config, options: LocalNodeOptions, use: () => Promise<T>): Promise<T> {
  const [{ Agent }, { selectModules }, { playModule }] = await Promise.all([
    import('../agent/agent.js'),
    import('../agent/modules.js'),
    import('../agent/modules/standalone.js'),
  ]);
  const modules = (context: Context): AgentModule[] => {
    const others = selectModules(context).filter(({ name }) => name !== 'play' && name !== 'api');
    return selectWithInputs(
      ['control', 'play', 'pod-limits', 'departures'],
      [...others, playModule(context, options.host ?? { pid: process.pid })],
    );
  };
  const log = options.verbose ? config.log : { ...config.log, level: parseLevels('warn') };
  const agent = new Agent(
    { ...config, log },
    { modules, logSink: (line) => process.stderr.write(formatAsText(line, false)) },
  );
  const stop = new AbortController();
  const ended = agent.run(stop.signal);
  try {
    await agent.waitReady({ signal: options.cancelled, timeout: START_TIMEOUT_MS });
    await agent.use('pods').watchOrphans?.();
    return await use();
  } finally {
    stop.abort();
    await ended;
  }
}

function selectWithInputs(names: string[], modules: AgentModule[]): AgentModule[] {
  const needed = new Set(names);
  for (const name of needed)
    for (const input of modules.find((it) => it.name === name)?.inputs ?? []) needed.add(input);
  return modules.filter(({ name }) => needed.has(name));
}
