import { listIfPresent } from '../host/files.js';
import { packageVersion } from '../host/package.js';
import { allStatuses } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import type { MetricFamily, Sample } from '../server/prometheus.js';
import type { Context } from './context.js';
import { toHealthCheck } from './readiness.js';

/** The agent's metrics at this moment, under kubelet's names where it has them. With `onlyPods`, no others count. */
export function collectMetrics(context: Context, onlyPods?: PodView[]): MetricFamily[] {
  return [
    ...collectAgentMetrics(context),
    ...collectPodMetrics(onlyPods ?? context.peek('pods')?.list() ?? []),
    ...((!onlyPods && context.peek('pod-metrics')?.()) || []),
    ...collectSealMetrics(context),
    ...(context.peek('log-buffer')?.metrics() ?? []),
    ...(context.peek('client-certificate')?.() ?? []),
    ...(context.peek('serving-certificate')?.() ?? []),
    ...collectProcessMetrics(),
  ];
}

function collectAgentMetrics(context: Context): MetricFamily[] {
  const modules = context.report();
  return [
    gauge('kubelet_node_name', "The node's name.", [{ value: 1, labels: { node: context.config.node.name } }]),
    gauge('skiff_build_info', "The agent's version.", [{ value: 1, labels: { version: packageVersion() } }]),
    gauge('skiff_ready', 'Whether every essential module is up.', context.readiness.whyNot() ? 0 : 1),
    gauge(
      'skiff_module_up',
      'Whether a module runs and can do its job.',
      modules.map((module) => ({ value: toHealthCheck(module).error ? 0 : 1, labels: { module: module.name } })),
    ),
    {
      name: 'skiff_module_starts_total',
      help: 'How often a module has started.',
      type: 'counter',
      samples: modules.map(({ name, startCount }) => ({ value: startCount, labels: { module: name } })),
    },
  ];
}

function collectPodMetrics(pods: PodView[]): MetricFamily[] {
  const containers = pods.flatMap(({ status }) => allStatuses(status));
  const inPhase = (phase: string): number => pods.filter(({ status }) => status.phase === phase).length;
  return [
    gauge(
      'kubelet_running_pods',
      'Pods that have a running container.',
      pods.filter(({ status }) => allStatuses(status).some(({ state }) => state?.running)).length,
    ),
    gauge('kubelet_running_containers', 'Containers by state.', [
      { value: containers.filter(({ state }) => state?.running).length, labels: { container_state: 'running' } },
      { value: containers.filter(({ state }) => state?.terminated).length, labels: { container_state: 'exited' } },
    ]),
    gauge(
      'skiff_pods',
      'Pods by phase.',
      ['Pending', 'Running', 'Succeeded', 'Failed'].map((phase) => ({ value: inPhase(phase), labels: { phase } })),
    ),
  ];
}

function collectSealMetrics(context: Context): MetricFamily[] {
  const seal = context.peek('seal')?.summarize();
  if (!seal) return [];
  return [
    gauge('skiff_pods_awaiting_approval', "Pods that wait for the owner's approval.", seal.waitingPods),
    gauge('skiff_approvals_damaged', 'Files of approvals that cannot be read.', seal.damagedApprovals.length),
    gauge('skiff_receipts_pending', 'Runs that have ended and have no receipt yet.', seal.pendingReceipts),
  ];
}

function collectProcessMetrics(): MetricFamily[] {
  const { user, system } = process.cpuUsage();
  const { rss, heapUsed } = process.memoryUsage();
  return [
    {
      name: 'process_cpu_seconds_total',
      help: "The agent's processor time.",
      type: 'counter',
      samples: [{ value: (user + system) / 1e6 }],
    },
    gauge('process_resident_memory_bytes', "The agent's resident memory.", rss),
    gauge('process_open_fds', "The agent's open file descriptors.", listIfPresent('/proc/self/fd').length),
    gauge('process_start_time_seconds', 'When the agent started.', Math.round(performance.timeOrigin / 1000)),
    gauge('nodejs_heap_size_used_bytes', "What is used of the agent's JavaScript heap.", heapUsed),
  ];
}

function gauge(name: string, help: string, samples: Sample[] | number): MetricFamily {
  return { name, help, type: 'gauge', samples: typeof samples === 'number' ? [{ value: samples }] : samples };
}
