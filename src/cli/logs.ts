import { pipeline } from 'node:stream/promises';
import { type Command, Option } from 'commander';
import { duration, integer } from '../config/kinds.js';
import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import { createLayout, type Layout } from '../host/layout.js';
import type { LogOptions, PodView } from '../pod-api/runner.js';
import { containersIn, findNewest, keptLog, listLogFolders } from '../pods/logs/folders.js';
import { logOptionsIn } from '../pods/logs/query.js';
import { readLog } from '../pods/logs/read.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import { loadCommandConfig, parsedAs, withExamples } from './command.js';
import {
  findPod,
  noSuchPod,
  type PodName,
  podNameIn,
  selectAmong,
  selectContainer,
  withName,
  withPod,
} from './select-pod.js';

interface Options {
  namespace?: string;
  container?: string;
  follow?: true;
  previous?: true;
  timestamps?: true;
  tail?: number;
  limitBytes?: number;
  since?: number;
  sinceTime?: string;
}

export function define(command: Command): void {
  withPod(command)
    .option('-c, --container <name>', 'which container; the first unless given')
    .option('-f, --follow', 'go on until the container ends')
    .option('-p, --previous', 'the run before the last restart')
    .option('--tail <lines>', 'only the last lines; -1 for all', parsedAs(integer(-1)))
    .addOption(
      new Option('--since <duration>', 'only the last 30s, 5m or 2h')
        .argParser(parsedAs(duration))
        .conflicts('sinceTime'),
    )
    .option('--since-time <time>', 'only from this time on, as in 2025-01-02T15:04:05Z')
    .option('--limit-bytes <bytes>', 'stop after this many bytes', parsedAs(integer(1)))
    .option('--timestamps', 'start each line with its time')
    .action(async (name: string, options: Options) => {
      const { rootDir, pods } = await loadCommandConfig(command);
      await printLogs(
        createLayout(rootDir, pods.logs.folder),
        podNameIn(name, options.namespace),
        options.container,
        buildLogQuery(options),
      );
    });
  withExamples(command, 'agent logs hello', 'agent logs -f --tail 20 alice/task-0 -c engine');
}

/** Logs outlive their pods and the agent. What the agent cannot give is read from the files. */
async function printLogs(
  { root, podLogs }: Layout,
  wanted: PodName,
  named: string | undefined,
  query: Record<string, string>,
): Promise<void> {
  const options = checked(query);
  const agent = new ControlClient(root);
  const views = await agent.json<PodView[]>('/pods').catch((error: unknown) => {
    if (error instanceof AgentNotRunning) return error;
    throw error;
  });
  const view = views instanceof Error ? undefined : findPod(wanted, views);
  if (view) {
    const target = { uid: view.pod.metadata.uid, container: selectContainer(view, named) };
    const answer = await agent.stream('/logs', { query: { ...query, ...target } });
    return pipeline(answer, process.stdout, { end: false }).catch((cause: unknown) => {
      throw new UserError('the agent broke off the log; has it stopped?', { cause });
    });
  }
  const folder = findNewest(withName(wanted, listLogFolders(podLogs), (each) => each));
  if (!folder || containersIn(folder).length === 0) throw views instanceof Error ? views : noSuchPod(wanted, views);
  const container = selectAmong(folder.name, containersIn(folder), named);
  const path = keptLog(folder, container, options.previous);
  if (!path)
    throw new UserError(`no log is kept of ${options.previous ? 'an earlier run of ' : ''}container ${container}`);
  await readLog(path, options, process.stdout, new AbortController().signal);
}

function buildLogQuery({
  follow,
  previous,
  timestamps,
  tail,
  limitBytes,
  since,
  sinceTime,
}: Options): Record<string, string> {
  const values = {
    follow,
    previous,
    timestamps,
    tailLines: tail === -1 ? undefined : tail,
    limitBytes,
    sinceTime: since ? new Date(Math.max(0, Date.now() - since)).toISOString() : sinceTime,
  };
  return Object.fromEntries(
    Object.entries(values).flatMap(([name, value]) => (value === undefined ? [] : [[name, `${value}`]])),
  );
}

function checked(query: Record<string, string>): LogOptions {
  try {
    return logOptionsIn(new URLSearchParams(query));
  } catch (error) {
    throw new UsageError(errorMessage(error).replace('sinceTime', '--since-time'));
  }
}
