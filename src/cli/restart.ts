import type { Command } from 'commander';
import type { PodView } from '../pod-api/runner.js';
import { connectToAgent, withExamples } from './command.js';
import { print } from './output.js';
import { filterByName, findPod, type PodName, parsePodName, selectPods } from './select-pod.js';

type Job = Record<'namespace' | 'name' | 'uid', string>;

export function define(command: Command): void {
  command
    .argument('<pods...>', 'each NAME, NAMESPACE/NAME, or a workload such as deployment/NAME')
    .option('-n, --namespace <name>', "the pods' namespace; needed only if a name is not unique")
    .action(async (names: string[], options: { namespace?: string }) => {
      const agent = await connectToAgent(command);
      const views = await agent.json<PodView[]>('/pods');
      const finished = await agent.json<Job[]>('/jobs/finished');
      const jobs = new Set<Job>();
      const others: string[] = [];
      for (const name of names) {
        const job = findFinishedJob(parsePodName(name, options.namespace), finished, views);
        if (job) jobs.add(job);
        else others.push(name);
      }
      const pods = others.length > 0 ? selectPods(others, options, views).map(({ pod }) => pod.metadata) : [];
      // In one call, since restarting one pod of a finished Job removes the others.
      await agent.json('/pods/restart', { method: 'POST', query: { uid: pods.map(({ uid }) => uid) } });
      for (const { namespace, name } of pods) print(`${namespace}/${name} is restarting`);
      for (const { namespace, name, uid } of jobs) {
        await agent.json('/jobs/restart', { method: 'POST', query: { uid } });
        print(`Job ${namespace}/${name} is restarting`);
      }
    });
  withExamples(command, 'agent restart web', 'agent restart job/train');
}

/** Fails if Jobs of that name, finished or not, are in several namespaces. */
function findFinishedJob(wanted: PodName, finished: Job[], views: PodView[]): Job | undefined {
  const { name, workload } = wanted;
  const isPodName = filterByName(wanted, views, ({ pod }) => pod.metadata).length > 0;
  if (workload?.kind !== 'Job' || isPodName) return undefined;
  const pod = findPod(wanted, views)?.pod.metadata;
  const candidates = pod ? [...finished, { ...pod, name }] : finished;
  const found = filterByName({ name, namespace: workload.namespace }, candidates, (job) => job);
  return finished.find((job) => found.includes(job));
}
