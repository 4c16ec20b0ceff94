import type { Socket } from 'node:net';
import { constants } from 'node:os';
import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import type { Config } from '../config/config.js';
import { UserError } from '../errors/errors.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import type { Declared } from '../sources/manifests/declared.js';
import type { PlayEvent } from '../sources/manifests/play.js';
import { untilAborted } from '../time/timers.js';
import { abortOnInterrupt, loadCommandConfig, withExamples, withSettings } from './command.js';
import { type LocalNodeOptions, RUNTIME_FLAGS, withLocalNode } from './local-node.js';
import { readInputs } from './play/inputs.js';
import { PodReporter, type PodReporterOptions } from './play/pod-reporter.js';
import { Screen } from './play/screen.js';

const NODE_FLAGS = [...RUNTIME_FLAGS, '--namespace', '--node-name', '--node-ip', '--cluster-dns', '--log-level'];

export function define(command: Command): void {
  withSettings(command, ...NODE_FLAGS)
    .argument('<manifests...>', 'files or folders of Pods, ConfigMaps and Secrets, or - for standard input')
    .option('-q, --quiet', "print only the pods' output, and failures")
    .action(async (paths: string[], options: { quiet?: true; logLevel?: string }) => {
      const config = await loadCommandConfig(command);
      const { objects, skipped } = await readInputs(paths, config.cluster.namespace);
      const screen = new Screen(objects, options.quiet === true);
      for (const sentence of skipped) screen.say('warning', sentence);
      const cancelled = cancellation();
      const node = { screen, verbose: options.logLevel !== undefined, cancelled };
      const output = { screen, maxLogFiles: config.pods.logs.maxFiles };
      try {
        process.exitCode = await withNode(config, node, (socket) => play(socket, objects, output, cancelled));
      } catch (error) {
        if (!cancelled.aborted || error !== cancelled.reason) throw error;
        process.exitCode = 128 + constants.signals[cancelled.reason as NodeJS.Signals];
      }
    });
  withExamples(command, 'agent play job.yaml', 'agent play ./manifests', 'cat pod.yaml | agent play -');
}

/** Resolves with the command's exit code, once the pods are gone and all their output is printed. */
async function play(
  socket: Socket,
  objects: Declared[],
  output: Pick<PodReporterOptions, 'screen' | 'maxLogFiles'>,
  cancelled: AbortSignal,
): Promise<number> {
  const stories = new Map<string, PodReporter>();
  const endPlay = (): void => {
    for (const each of stories.values()) each.isStopping = true;
    socket.end();
  };
  const allAreOver = (): boolean => [...stories.values()].every(({ outcome }) => outcome);
  const onOutcome = (): unknown => allAreOver() && endPlay();
  void untilAborted(cancelled).then(() => {
    output.screen.say('progress', 'stopping the pods; press Ctrl-C again to leave at once');
    endPlay();
  });

  socket.write(`${JSON.stringify(objects)}\n`);
  const lines = createInterface({ input: socket }).on('error', () => {});
  lines.on('line', (line) => {
    const news: PlayEvent = JSON.parse(line);
    if ('pod' in news)
      stories.set(
        news.pod.metadata.uid,
        new PodReporter(news.pod, { ...output, logFolder: news.logFolder, onOutcome }),
      );
    else stories.get(news.uid)?.hear(news);
  });
  await new Promise((resolve) => socket.once('close', resolve));
  await Promise.all([...stories.values()].map((each) => each.finish()));

  cancelled.throwIfAborted();
  if (stories.size === 0 || !allAreOver()) throw new UserError('the agent stopped before the pods had finished');
  const failures = [...stories.values()].flatMap(({ outcome }) => (outcome?.exitCode ? [outcome] : []));
  return failures.sort((a, b) => a.at - b.at)[0]?.exitCode ?? 0;
}

/** The pods must be stopped also when the terminal is closed, or the reader of the output goes away. */
function cancellation(): AbortSignal {
  const controller = new AbortController();
  process.once('SIGHUP', (name) => controller.abort(name));
  process.stdout.removeAllListeners('error').on('error', () => controller.abort('SIGPIPE'));
  return AbortSignal.any([abortOnInterrupt(), controller.signal]);
}

/** Opens a play on the agent that runs on the root folder. If there is none, one runs in this process meanwhile. */
async function withNode<T>(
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
