import { type Command, Option } from 'commander';
import type { AgentStatus } from '../agent/introspection.js';
import type { PodView } from '../pod-api/runner.js';
import { summarize } from '../pod-api/summary.js';
import type { ControlClient } from '../server/control/client.js';
import { connectToAgent, withExamples } from './command.js';
import { describeManifestFaults } from './manifest-faults.js';
import { createRowPrinter, formatAge, print, printJson, table, withJson } from './output.js';
import { createPodFilter, type PodFilterOptions, selectPods, withPodFilter } from './select-pod.js';
import { watchPods } from './watch-pods.js';

interface Options extends PodFilterOptions {
  output?: 'wide' | 'name' | 'json';
  json?: true;
  watch?: true;
  headers: boolean;
}

const HEADINGS = ['NAMESPACE', 'NAME', 'READY', 'STATUS', 'RESTARTS', 'AGE', 'SOURCE'];
const WIDE_HEADINGS = ['IP', 'PORTS', 'IMAGES'];

export function define(command: Command): void {
  withPodFilter(withJson(command))
    .argument('[pods...]', 'only these: each NAME, NAMESPACE/NAME, or a workload such as job/NAME')
    .addOption(
      new Option('-o, --output <format>', 'wide adds addresses, ports and images').choices(['wide', 'name', 'json']),
    )
    .option('-w, --watch', 'go on, and print a pod again whenever it changes')
    .option('--no-headers', 'leave out the headings')
    .addOption(new Option('-a, --all', "podman's flag; finished pods are always listed").hideHelp())
    .action(async (names: string[], given: Options) => {
      const options = { ...given, output: given.json ? 'json' : given.output };
      const agent = await connectToAgent(command);
      // A refused manifest has no pod to show it. Output that programs read gets only pods.
      const isForPeople = options.headers && (options.output ?? 'wide') === 'wide';
      for (const line of describeManifestFaults(await agent.json<AgentStatus>('/status'))) {
        process[isForPeople ? 'stdout' : 'stderr'].write(`${line}\n`);
      }
      await (options.watch ? watch : list)(agent, names, options);
    });
  withExamples(command, 'agent pods', 'agent pods -o wide -l app=web', 'agent pods -w', 'agent pods -n alice --json');
}

async function list(agent: ControlClient, names: string[], options: Options): Promise<void> {
  const views = sortByName(selectPods(names, options, await agent.json<PodView[]>('/pods')));
  if (options.output === 'json') return printJson(views.map(summarize));
  if (views.length === 0 && options.output !== 'name') {
    return print(options.selector ? 'No pod has these labels.' : 'No pods. Run one with "agent play FILE".');
  }
  const hasReasons = views.some((view) => summarize(view).reason);
  print(table([...listHeadings(options, hasReasons), ...views.map((view) => toRow(view, options))]));
}

async function watch(agent: ControlClient, names: string[], options: Options): Promise<void> {
  const isWanted = createPodFilter(names, options);
  const printRows = createRowPrinter(listHeadings(options, true));
  const shown = new Map<string, string>();
  for await (const views of watchPods(agent)) {
    const changed = sortByName(views.filter(isWanted)).filter((view) => {
      const { status, ...row } = summarize(view);
      const state = JSON.stringify(options.output === 'json' ? [row, status] : [row, status.podIP]);
      return shown.get(row.uid) !== state && shown.set(row.uid, state);
    });
    if (options.output === 'json') for (const view of changed) print(JSON.stringify(summarize(view)));
    else printRows(changed.map((view) => toRow(view, options)));
  }
}

function sortByName(views: PodView[]): PodView[] {
  return views.toSorted(
    ({ pod: { metadata: a } }, { pod: { metadata: b } }) =>
      a.namespace.localeCompare(b.namespace) || a.name.localeCompare(b.name),
  );
}

function listHeadings({ output, headers }: Options, hasReasons: boolean): string[][] {
  if (!headers || output === 'name') return [];
  return [[...HEADINGS, ...(output === 'wide' ? WIDE_HEADINGS : []), hasReasons ? 'REASON' : '']];
}

function toRow(view: PodView, { output }: Options): (string | number)[] {
  const pod = summarize(view);
  if (output === 'name') return [`pod/${pod.name}`];
  const { containers } = view.pod.spec;
  const ports = containers
    .flatMap((container) => container.ports ?? [])
    .map(({ containerPort, hostPort }) => (hostPort ? `${hostPort}->${containerPort}` : containerPort));
  const wide = [pod.status.podIP ?? '-', ports.join(',') || '-', containers.map(({ image }) => image).join(',')];
  return [
    pod.namespace,
    pod.name,
    `${pod.readyContainers}/${pod.containers}`,
    pod.terminating ? 'Terminating' : pod.phase,
    pod.restarts,
    pod.createdAt ? formatAge(pod.createdAt) : '-',
    pod.source,
    ...(output === 'wide' ? wide : []),
    pod.reason ?? '',
  ];
}
