import { setTimeout as sleep } from 'node:timers/promises';
import type { Command } from 'commander';
import { list, oneOf } from '../config/kinds.js';
import type { PodView } from '../pod-api/runner.js';
import type { ControlClient } from '../server/control/client.js';
import { connectToAgent, parsedAs, withExamples } from './command.js';
import { createRowPrinter, formatAge, print, printJson, table, withJson } from './output.js';
import { createPodFilter, type PodFilterOptions, selectPods, withPodFilter } from './select-pod.js';

interface Options extends PodFilterOptions {
  for?: string;
  types?: string[];
  watch?: true;
  json?: true;
}

interface Event {
  at: string;
  namespace: string;
  pod: string;
  container?: string;
  type: string;
  reason: string;
  message: string;
}

const HEADINGS = ['LAST SEEN', 'TYPE', 'REASON', 'POD', 'CONTAINER', 'MESSAGE'];
/** An event need not change its pod's status, so a watch of pods would miss it. */
const POLL_MS = 1000;

export function define(command: Command): void {
  withPodFilter(withJson(command))
    .argument('[pods...]', 'only these: each NAME, NAMESPACE/NAME, or a workload such as job/NAME')
    .option('--for <pod>', "kubectl's spelling of that argument")
    .option('--types <types>', 'only Normal or only Warning', parsedAs(list(oneOf(['Normal', 'Warning']))))
    .option('-w, --watch', 'go on, and print each new event')
    .action(async (given: string[], options: Options) => {
      const agent = await connectToAgent(command);
      const names = options.for ? [...given, options.for] : given;
      if (options.watch) return watch(agent, createPodFilter(names, options), options);
      const events = listEvents(selectPods(names, options, await readViews(agent)), options);
      if (options.json) printJson(events);
      else if (events.length === 0) print('No events since the agent started.');
      else print(table([HEADINGS, ...events.map(toRow)]));
    });
  withExamples(command, 'agent events', 'agent events web -w', 'agent events --types Warning');
}

async function watch(agent: ControlClient, isWanted: (view: PodView) => boolean, options: Options): Promise<never> {
  const printRows = createRowPrinter([HEADINGS]);
  for (let seen = new Set<string>(); ; await sleep(POLL_MS)) {
    const events = listEvents((await readViews(agent)).filter(isWanted), options);
    const fresh = events.filter((event) => !seen.has(JSON.stringify(event)));
    seen = new Set(events.map((event) => JSON.stringify(event)));
    if (options.json) for (const event of fresh) print(JSON.stringify(event));
    else printRows(fresh.map(toRow));
  }
}

async function readViews(agent: ControlClient): Promise<PodView[]> {
  // In this order, a pod that is dropped meanwhile is in at least one list.
  const views = [...(await agent.json<PodView[]>('/pods')), ...(await agent.json<PodView[]>('/pods/dropped'))];
  return [...new Map(views.map((view) => [view.pod.metadata.uid, view])).values()];
}

/** The oldest first. */
function listEvents(views: PodView[], { types }: Options): Event[] {
  return views
    .flatMap(({ pod: { metadata }, history }) =>
      history.map(({ at, container, type, reason, message }) => {
        const about = { namespace: metadata.namespace, pod: metadata.name, container };
        return { at: new Date(at).toISOString(), ...about, type, reason, message };
      }),
    )
    .filter(({ type }) => types?.includes(type) ?? true)
    .sort((a, b) => a.at.localeCompare(b.at));
}

function toRow({ at, type, reason, namespace, pod, container = '-', message }: Event): string[] {
  return [formatAge(at), type, reason, `${namespace}/${pod}`, container, message.trim()];
}
