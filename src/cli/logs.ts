import { PassThrough, type Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { type Command, Option } from 'commander';
import type { AgentStatus } from '../agent/introspection.js';
import { integer } from '../config/kinds.js';
import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import { createLayout, type Layout } from '../host/layout.js';
import { printable } from '../log/printable.js';
import { allContainers, allStatuses } from '../pod-api/pod.js';
import type { LogOptions, PodView } from '../pod-api/runner.js';
import { findNewest, findRetainedLog, listLogFolders, listLoggedContainers } from '../pods/logs/folders.js';
import { parseLogOptions } from '../pods/logs/query.js';
import { readLog } from '../pods/logs/read.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import { loadCommandConfig, parseDurationFlag, parsedAs, withExamples } from './command.js';
import { createLinePrefixer } from './output.js';
import {
  createNoSuchPodError,
  createPodFilter,
  filterByName,
  findPod,
  type PodFilterOptions,
  parsePodName,
  selectContainer,
  selectContainerName,
  withPodFilter,
} from './select-pod.js';
import { watchPods } from './watch-pods.js';

interface Options extends PodFilterOptions {
  container?: string;
  allContainers?: true;
  prefix?: true;
  follow?: true;
  previous?: true;
  timestamps?: true;
  tail?: number;
  limitBytes?: number;
  since?: number;
  sinceTime?: string;
}

type Query = Record<string, string>;

export function define(command: Command): void {
  withPodFilter(command)
    .argument('[pod]', 'NAME or NAMESPACE/NAME; or a workload such as job/NAME, for all its pods and containers')
    .argument('[container]', 'as -c')
    .option('-c, --container <name>', 'which container; the first unless given')
    .addOption(new Option('--all-containers', 'every container of the pod').conflicts('container'))
    .option('--prefix', 'start each line with its pod and container; the default for more than one')
    .option('-f, --follow', 'go on through restarts, until the container has ended for good')
    .option('-p, --previous', 'the run before the last restart')
    .option('--tail <lines>', 'only the last lines; -1 for all', parsedAs(integer(-1)))
    .addOption(
      new Option('--since <duration>', 'only the last 30s, 5m or 2h')
        .argParser(parseDurationFlag)
        .conflicts('sinceTime'),
    )
    .option('--since-time <time>', 'only from this time on, as in 2025-01-02T15:04:05Z')
    .option('--limit-bytes <bytes>', 'stop after this many bytes', parsedAs(integer(1)))
    .option('-t, --timestamps', 'start each line with its time')
    .action(async (name: string | undefined, container: string | undefined, options: Options) => {
      if (name === undefined && !options.selector) throw new UsageError('name a pod, or select pods with -l');
      const { rootDir, pods } = await loadCommandConfig(command);
      const chosen = { ...options, container: options.container ?? container };
      await printLogs(createLayout(rootDir, pods.logs.folder), name, chosen);
    });
  withExamples(
    command,
    'agent logs hello',
    'agent logs -f --tail 20 alice/task-0 -c engine',
    'agent logs -f deployment/web',
  );
}

/** Logs outlive their pods and the agent. What the agent cannot give is read from the files. */
async function printLogs({ root, podLogs }: Layout, name: string | undefined, options: Options): Promise<void> {
  const query = buildLogQuery(options);
  const logOptions = parseLogQuery(query);
  const agent = new ControlClient(root);
  const views = await agent.json<PodView[]>('/pods').catch((error: unknown) => {
    if (error instanceof AgentNotRunning && name !== undefined) return error;
    throw error;
  });
  const wanted = parsePodName(name ?? '', options.namespace);
  const view = views instanceof Error ? undefined : findPod(wanted, views);
  if (view && !options.selector && view.pod.metadata.name === wanted.name) {
    const containers = options.allContainers
      ? listContainersWithLogs(view, options)
      : [selectContainer(view, options.container)];
    const prefix = options.prefix ?? containers.length > 1;
    await Promise.all(containers.map((container) => streamLog(agent, view, container, query, prefix)));
    return;
  }
  if (view || name === undefined) return streamGroup(agent, name === undefined ? [] : [name], options, query);

  const status = views instanceof Error ? undefined : await agent.json<AgentStatus>('/status');
  const folder = findNewest(filterByName(wanted, listLogFolders(status?.podLogsDir ?? podLogs), (each) => each));
  const kept = folder ? listLoggedContainers(folder) : [];
  if (!folder || kept.length === 0) throw views instanceof Error ? views : createNoSuchPodError(wanted, views);
  const containers = options.allContainers ? kept : [selectContainerName(folder.name, kept, options.container)];
  for (const container of containers) {
    const path = findRetainedLog(folder, container, options.previous);
    if (!path)
      throw new UserError(`no log is kept of ${options.previous ? 'an earlier run of ' : ''}container ${container}`);
    await printFrom(folder.name, container, options.prefix ?? containers.length > 1, (out) =>
      readLog(path, logOptions, out, new AbortController().signal),
    );
  }
}

/** The logs of a workload's pods, or of those with some labels. With `follow`, pods that come meanwhile are added. */
async function streamGroup(agent: ControlClient, names: string[], options: Options, query: Query): Promise<void> {
  const isWanted = createPodFilter(names, options);
  const streams = new Map<string, Promise<unknown>>();
  const failures: unknown[] = [];
  const add = (views: PodView[]): void => {
    for (const view of views.filter((each) => isWanted(each) && !streams.has(each.pod.metadata.uid))) {
      const logs = listContainersWithLogs(view, options).map((container) =>
        streamLog(agent, view, container, query, true),
      );
      streams.set(view.pod.metadata.uid, Promise.all(logs.map((log) => log.catch((error) => failures.push(error)))));
    }
  };
  const first = (await agent.json<PodView[]>('/pods')).filter(isWanted);
  if (first.length === 0) throw new UserError(`this node has no pod with the labels ${options.selector}`);
  const containers = first.flatMap(({ pod }) => allContainers(pod.spec).map(({ name }) => name));
  if (options.container && !containers.includes(options.container)) {
    throw new UserError(`none of these pods has a container ${options.container}`);
  }
  add(first);
  const addNewPods = async (): Promise<void> => {
    for await (const views of watchPods(agent)) add(views.filter(({ dropped }) => !dropped));
  };
  if (options.follow) addNewPods().catch((error) => failures.push(error));
  // The loop also reaches those that are added while it waits.
  for (const stream of streams.values()) await stream;
  if (failures.length > 0) throw failures[0];
}

/** The containers that have output or, for a follower, may come to have some. */
function listContainersWithLogs({ pod, status }: PodView, { container, follow, previous }: Options): string[] {
  const hasRun = (name: string): boolean =>
    allStatuses(status).some(
      (each) =>
        each.name === name && (each.lastState?.terminated || (!previous && each.containerID && !each.state?.waiting)),
    );
  return allContainers(pod.spec)
    .map(({ name }) => name)
    .filter((name) => name === (container ?? name) && (follow || hasRun(name)));
}

async function streamLog(
  agent: ControlClient,
  view: PodView,
  container: string,
  query: Query,
  prefix: boolean,
): Promise<void> {
  const { uid, name } = view.pod.metadata;
  const throughRestarts = query.follow && !query.previous && !query.limitBytes && view.runs;
  const { waiting } = allStatuses(view.status).find((each) => each.name === container)?.state ?? {};
  if (throughRestarts && waiting?.message) {
    process.stderr.write(`${printable(`Waiting for ${name}/${container} to start: ${waiting.reason}`)}\n`);
  }
  const answer = await agent.stream(throughRestarts ? '/logs/follow' : '/logs', {
    query: { ...query, uid, container },
  });
  await printFrom(name, container, prefix, (out) => pipeline(answer, out, { end: false })).catch((cause: unknown) => {
    throw new UserError('the connection to the agent was lost; has it stopped?', { cause });
  });
}

async function printFrom(
  pod: string,
  container: string,
  prefix: boolean,
  write: (out: Writable) => Promise<void>,
): Promise<void> {
  if (!prefix) return write(process.stdout);
  const out = new PassThrough();
  const addPrefix = createLinePrefixer(`[pod/${pod}/${container}] `);
  const flush = (lines: Buffer): Promise<unknown> => new Promise((done) => process.stdout.write(lines, done));
  const printLines = async (): Promise<void> => {
    for await (const chunk of out) await flush(addPrefix(chunk));
    await flush(addPrefix());
  };
  await Promise.all([write(out).finally(() => out.end()), printLines()]);
}

function buildLogQuery({ follow, previous, timestamps, tail, limitBytes, since, sinceTime }: Options): Query {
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

function parseLogQuery(query: Query): LogOptions {
  try {
    return parseLogOptions(new URLSearchParams(query));
  } catch (error) {
    throw new UsageError(errorMessage(error).replace('sinceTime', '--since-time'));
  }
}
