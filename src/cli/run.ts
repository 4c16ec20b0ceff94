import type { Command } from 'commander';
import { Agent } from '../agent/agent.js';
import { rememberImageSettings } from '../agent/image-store.js';
import { heapModule } from '../agent/modules/heap.js';
import { selectModules } from '../agent/modules.js';
import { type Config, hasControlPlane, loadConfig } from '../config/config.js';
import { errorMessage } from '../errors/errors.js';
import { protectCodeLoading } from '../host/code-loading.js';
import { packageVersion } from '../host/package.js';
import { notifySystemd } from '../host/systemd.js';
import { sleep, untilAborted } from '../time/timers.js';
import { appendEnv } from './append-env.js';
import { abortOnInterrupt, collectValues, getConfigSources, withExamples, withSettings } from './command.js';
import { linkTools } from './tool-links.js';

/** Supervisors are promised an exit within 2 s. What is cut short here is resumed, as after a crash. */
const STOP_DEADLINE_MS = 1500;
const SLOW_START_MS = 60_000;

interface Options {
  appendEnv?: string[];
  configTemplate?: string;
}

export function define(command: Command): void {
  withSettings(command)
    .option(
      '--append-env <name=value>',
      "change the agent's own environment first; $NAME is expanded, and no value unsets (repeatable)",
      collectValues,
    )
    .option('--config-template <file>', 'check this file, copy it over the configuration file, and start from that')
    .action(async (options: Options) => {
      const interrupted = abortOnInterrupt();
      protectCodeLoading();
      appendEnv(options.appendEnv ?? [], process.env);
      await runAgent(createNodeAgent(await loadRunConfig(command, options)), interrupted);
    });
  withExamples(
    command,
    'agent run --manifests ./pods',
    'agent run --kubeconfig node.kubeconfig --client-ca-file ca.crt',
    'agent run --config /home/kuscia/etc/conf/kuscia.yaml',
  );
}

async function loadRunConfig(command: Command, { configTemplate }: Options): Promise<Config> {
  const sources = { ...getConfigSources(command), findsNode: false };
  if (!configTemplate) return loadConfig(sources);
  const { installTemplate } = await import('./config-template.js');
  return loadConfig({ ...sources, inputs: [configTemplate], file: await installTemplate(configTemplate, sources) });
}

/** An agent that has this process to itself. */
export function createNodeAgent(config: Config): Agent {
  return new Agent(config, { modules: (context) => [...selectModules(context), heapModule(context)] });
}

/** Runs a node until it is interrupted. */
export async function runAgent(agent: Agent, interrupted: AbortSignal): Promise<void> {
  const { config } = agent;
  const log = agent.logs.for('agent');
  const tellSystemd = createSystemdNotifier(agent);
  const stop = new AbortController();
  const running = agent.run(stop.signal);

  const slow = setTimeout(() => log.warn(`not ready yet: ${agent.readiness.whyNot()}`), SLOW_START_MS);
  void agent.ready.then(
    () => {
      clearTimeout(slow);
      rememberImageSettings(config);
      linkTools(agent.layout, log);
      log.info({ version: packageVersion(), rootDir: config.rootDir }, `node ${agent.name} is ready`);
      return tellSystemd('READY=1');
    },
    () => clearTimeout(slow),
  );

  await Promise.race([running, untilAborted(interrupted)]);
  if (!interrupted.aborted) return;
  const told = tellSystemd('STOPPING=1');
  if (interrupted.reason === 'SIGINT' && !hasControlPlane(config)) {
    log.info('stopping the pods; press Ctrl-C again to leave at once');
    await agent.stopPods();
  } else {
    log.info('stopping; the pods go on running');
    stop.abort();
  }
  const late = sleep(STOP_DEADLINE_MS).then(() => {
    const busy = agent.report().filter(({ state }) => state !== 'stopped');
    log.warn(`leaving without waiting for: ${busy.map(({ name }) => name).join(', ')}`);
  });
  await Promise.race([Promise.all([running, told]), late]);
}

/** Takes the socket out of the environment, so that no program that the agent runs can speak for it. */
function createSystemdNotifier({ logs }: Agent): (state: string) => Promise<void> {
  const socket = process.env.NOTIFY_SOCKET;
  delete process.env.NOTIFY_SOCKET;
  return (state) =>
    notifySystemd(state, socket).catch((error: unknown) =>
      logs.for('agent').warn(`cannot tell systemd ${state}: ${errorMessage(error)}`),
    );
}
