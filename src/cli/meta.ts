import { type Command, Option } from 'commander';
import { createRemoteMetaAgent, type Fact, fetchFact } from '../agent/meta-client.js';
import { integer } from '../config/kinds.js';
import { UserError } from '../errors/errors.js';
import type { Pod } from '../kube/types.js';
import { describeMachine, type Machine } from '../meta/machine.js';
import { type Metric, type MetricSubject, SUBJECT_FIELDS } from '../meta/metrics/metric.js';
import { type Aggregate, computeAggregate } from '../meta/metrics/metrics.js';
import { connectToAgent, parsedAs, withExamples } from './command.js';
import { formatSize, printData, printJson, table, warn, withJson } from './output.js';
import { filterByName, parsePodName } from './select-pod.js';

interface MetricOptions extends Omit<MetricSubject, 'podUid'> {
  pod?: string;
  aggregate?: Aggregate;
}

const OBJECTS: [Fact, summary: string][] = [
  ['node', 'print the Node'],
  ['config', "print the node's configuration, in kubelet's words"],
  ['cnr', "print the node's CustomNodeResource"],
  ['cnc', "print the node's CustomNodeConfig"],
];

export function define(meta: Command): void {
  const subcommand = (name: string, summary: string, ...examples: string[]): Command =>
    withExamples(withJson(meta.command(name).description(summary)), ...examples);

  subcommand('machine', 'describe the processors, memory, disks and interfaces', 'agent meta machine').action(
    (_, command: Command) => printData(command, describeMachine(), formatMachineTable),
  );
  subcommand('pods', 'list the pods; with --json, whole', 'agent meta pods --json').action(
    async (_, command: Command) =>
      printData(command, (await fetchFact(await connectToAgent(command), 'pods')).value, formatPodTable),
  );
  for (const [fact, summary] of OBJECTS) {
    subcommand(fact, summary, `agent meta ${fact}`)
      .option('--bypass-cache', 'ask the API server, even if the cached copy is fresh')
      .action(async ({ bypassCache }: { bypassCache?: true }, command: Command) => {
        const { value, stale } = await fetchFact(await connectToAgent(command), fact, bypassCache);
        if (stale) warn(`this is the last known copy: ${stale}`);
        printJson(value);
      });
  }
  subcommand(
    'metric',
    'sample a metric, or list the names',
    'agent meta metric mem.available.system',
    'agent meta metric cpu.usage.container --pod task-0 --aggregate sum',
  )
    .argument('[name]', "Katalyst's name for it")
    .option('--pod <pod>', 'only this pod: NAME, NAMESPACE/NAME or its UID')
    .option('-c, --container <name>', 'only containers of this name')
    .option('--numa <id>', 'only this NUMA node', parsedAs(integer(0)))
    .option('--cpu <id>', 'only this processor', parsedAs(integer(0)))
    .option('--device <name>', 'only this disk')
    .option('--cgroup <path>', 'which cgroup, for the names that end in .cgroup')
    .addOption(new Option('--aggregate <how>', 'combine all matches into one value').choices(['sum', 'avg']))
    .action((name: string | undefined, options: MetricOptions, command: Command) =>
      name ? printMetric(command, name, options) : printNames(command),
    );
  withExamples(meta, 'agent meta machine', 'agent meta metric cpu.usage.container');
}

async function printMetric(
  command: Command,
  name: string,
  { pod, aggregate, ...subject }: MetricOptions,
): Promise<void> {
  const meta = createRemoteMetaAgent(await connectToAgent(command));
  const pods = name.endsWith('.container') || pod ? await meta.pods.list() : [];
  const metrics = await meta.metrics.list({ ...subject, name, podUid: pod && resolvePodUid(pod, pods) });
  if (metrics.length === 0) {
    throw new UserError(
      `the metric ${name} has no value for this selection; "agent meta metric" lists the names that have a value`,
    );
  }
  if (aggregate)
    printData(command, { name, ...computeAggregate(aggregate, metrics) }, ({ value }) => String(round(value)));
  else printData(command, metrics, () => formatMetricTable(metrics, pods));
}

async function printNames(command: Command): Promise<void> {
  printData(command, await createRemoteMetaAgent(await connectToAgent(command)).metrics.names(), (names) =>
    names.join('\n'),
  );
}

function resolvePodUid(text: string, pods: Pod[]): string {
  const found =
    pods.find(({ metadata }) => metadata.uid === text) ??
    filterByName(parsePodName(text), pods, ({ metadata }) => metadata).at(-1);
  if (!found) throw new UserError(`this node has no pod ${text}; "agent pods" lists them`);
  return found.metadata.uid;
}

/** A value that is about the whole node stands alone, for scripts. */
function formatMetricTable(metrics: Metric[], pods: Pod[]): string {
  const names = new Map(pods.map(({ metadata: { uid, namespace, name } }) => [uid, `${namespace}/${name}`]));
  const fields = SUBJECT_FIELDS.filter((field) => metrics.some((metric) => metric[field] !== undefined));
  const rows = metrics.map((metric) => [
    ...fields.map((field) => (field === 'podUid' && names.get(metric.podUid ?? '')) || (metric[field] ?? '')),
    round(metric.value),
  ]);
  const heading = [...fields.map((field) => field.replace('Uid', '').toUpperCase()), 'VALUE'];
  return table(fields.length > 0 ? [heading, ...rows] : rows);
}

function round(value: number): number {
  return Number(value.toFixed(3));
}

function formatPodTable(pods: Pod[]): string {
  const rows = pods.map(({ metadata, status }) => [
    metadata.namespace,
    metadata.name,
    metadata.uid,
    status?.phase ?? '',
    status?.qosClass ?? '',
  ]);
  return table([['NAMESPACE', 'NAME', 'UID', 'PHASE', 'QOS'], ...rows]);
}

function formatMachineTable(machine: Machine): string {
  const { numCpus, numCores, numSockets, numaNodes } = machine.topology;
  return table([
    ['System', `${machine.osImage}, kernel ${machine.kernelVersion}, ${machine.architecture}`],
    ['Processor', machine.cpuModel || 'unknown'],
    ['Topology', `sockets: ${numSockets}, cores: ${numCores}, threads: ${numCpus}`],
    ['Instructions', machine.instructionSets.join(' ')],
    ['Memory', formatSize(machine.memoryBytes)],
    ...numaNodes.map(({ id, cpus, memoryBytes }) => [
      `NUMA node ${id}`,
      `${formatSize(memoryBytes)}, processors ${cpus.join(',')}`,
    ]),
    ...machine.disks.map(({ name, sizeBytes }) => [`Disk ${name}`, formatSize(sizeBytes)]),
    ...machine.interfaces.map(({ name, ipv4, ipv6, speed }) => [
      `Interface ${name}`,
      [...ipv4, ...ipv6, ...(speed ? [`${speed} Mbit/s`] : [])].join(', '),
    ]),
  ]);
}
