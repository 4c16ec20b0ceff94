import { errorMessage } from '../../errors/errors.js';
import type { Container } from '../../kube/types.js';
import { getRun, isLive, type Run } from '../../pod-api/record.js';
import { Prober } from '../probes/prober.js';
import { type PodContext, updateRun } from './context.js';
import { ProbeFailures } from './probe-failures.js';
import { listContainers, type PodContainer } from './progress.js';
import { createProbeTarget } from './start.js';

/** A run that began longer ago has been adopted, and its ports were looked at then. */
const NEW_RUN_MS = 10_000;
/** Ports are looked at on the next multiple of this: off the path of a start, and for many pods in one reading. */
const PORT_CHECK_MS = 2000;

/** Keeps a prober on each running container, and its findings in the container's run, where a restart finds them. */
export class ProbeManager {
  readonly #context: PodContext;
  readonly #probers = new Map<string, Prober>();
  /** By container, the last run whose ports were seen to. */
  readonly #portChecks = new Map<string, { runId: string; timer: NodeJS.Timeout }>();

  constructor(context: PodContext) {
    this.#context = context;
  }

  /** A pod that is ending keeps only its readiness probes. */
  follow(isEnding: boolean): void {
    const running = new Set<string>();
    for (const member of listContainers(this.#context.checkpoint.record)) {
      const { run } = member;
      this.#schedulePortCheck(member);
      if (!isLive(run) || run.startedAt === undefined || run.awaitsHook) continue;
      running.add(run.id);
      if (!this.#probers.has(run.id)) this.#begin(member, run, run.startedAt);
      if (isEnding || run.stopFor) this.#probers.get(run.id)?.stopLiveness();
    }
    this.#keepOnly(running);
  }

  close(): void {
    for (const { timer } of this.#portChecks.values()) clearTimeout(timer);
    this.#keepOnly(new Set());
  }

  #begin({ container }: PodContainer, run: Run, startedAt: number): void {
    const context = this.#context;
    const { name } = container;
    const failures = new ProbeFailures(run.probeFailure);
    const take = (): boolean => {
      const { started, ready, failed } = prober;
      const now = getRun(context.checkpoint.record, name);
      const stopFor =
        now?.stopFor ??
        (failed && {
          cause: 'probe' as const,
          code: `${failed.probe}-probe` as const,
          message: `Container ${name} failed ${failed.probe} probe, will be restarted`,
          evidence: failures.getLast(failed.probe),
          graceSeconds: failed.graceSeconds,
        });
      const probeFailure = failures.getShown(prober);
      const isNews =
        started !== now?.started || ready !== now.ready || stopFor !== now.stopFor || probeFailure !== now.probeFailure;
      if (isNews) updateRun(context, name, run.id, { started, ready, stopFor, probeFailure });
      return isNews;
    };
    const prober = new Prober({
      ...createProbeTarget(context, container, run.id),
      podUid: context.checkpoint.record.pod.metadata.uid,
      startedAt,
      seed: { started: run.started === true, ready: run.ready === true },
      record: (event) => {
        context.events.record(event);
        if (failures.note(event) && take()) context.wake();
      },
      onChange: () => {
        take();
        context.wake();
      },
    });
    this.#probers.set(run.id, prober);
    take();
  }

  #schedulePortCheck({ container, run }: PodContainer): void {
    const last = this.#portChecks.get(container.name);
    const { checkpoint, hooks } = this.#context;
    const hasNodePorts = container.ports?.length && checkpoint.record.ips.length === 0 && !hooks.getDialer();
    if (!hasNodePorts || run?.startedAt === undefined || last?.runId === run.id) return;
    if (Date.now() - run.startedAt > NEW_RUN_MS) return;
    clearTimeout(last?.timer);
    const timer = setTimeout(() => this.#checkPorts(container), PORT_CHECK_MS - (Date.now() % PORT_CHECK_MS));
    this.#portChecks.set(container.name, { runId: run.id, timer });
  }

  /** Warns of a declared port that another holds, since a server that cannot bind may die before any probe. */
  #checkPorts({ name, ports = [] }: Container): void {
    const { deps, checkpoint, events } = this.#context;
    const { pod } = checkpoint.record;
    if (getRun(checkpoint.record, name)?.end?.exitCode === 0) return;
    for (const { containerPort, protocol = 'TCP' } of ports) {
      if (protocol !== 'TCP') continue;
      deps.nodePorts.findConflict(pod, deps.node().ip, containerPort).then(
        (conflict) => conflict && events.warn('PortInUse', `The container's ${conflict}`, name),
        (error) => deps.log.debug(`cannot tell who holds port ${containerPort}: ${errorMessage(error)}`),
      );
    }
  }

  #keepOnly(ids: Set<string>): void {
    for (const [id, prober] of this.#probers) {
      if (ids.has(id)) continue;
      prober.stop();
      this.#probers.delete(id);
    }
  }
}
