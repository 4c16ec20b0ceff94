import { join } from 'node:path';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { measureDiskUsage } from '../../host/disk-usage.js';
import type { Layout } from '../../host/layout.js';
import { parseContainerId } from '../../kube/container-id.js';
import type { Pod } from '../../kube/types.js';
import { publishActivity } from '../../log/activity.js';
import type { ContainerUsage, Usage } from '../../meta/usage.js';
import { allStatuses, hasFinished } from '../../pod-api/pod.js';
import { isCritical } from '../../pod-api/resources.js';
import type { PodRunner, PodView } from '../../pod-api/runner.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { getVolumeParent } from '../../pods/volumes/folders.js';
import { sleep, untilAborted, waitAtMost } from '../../time/timers.js';
import type { LocalNode } from '../local-node.js';
import type { Measurement } from '../measure.js';
import {
  defaultThresholds,
  detectPressure,
  type EvictionSignal,
  type Pressure,
  type Thresholds,
} from '../thresholds.js';
import {
  type Candidate,
  findStorageOverrun,
  formatPressureMessage,
  hasStorageLimit,
  type PodStorage,
  selectPodToEvict,
  sumUsage,
} from './ranking.js';

export interface EvictorOptions {
  node: Pick<LocalNode, 'refresh' | 'onMeasured'>;
  runner: Pick<PodRunner, 'list' | 'evict'>;
  usage: Pick<Usage, 'containers'>;
  layout: Layout;
  thresholds?: Thresholds;
  /** Frees disk space that no running pod needs, such as unused images. It is tried before any pod is evicted. */
  reclaimDisk?: () => Promise<unknown>;
  log: Logger;
}

type Usages = Map<string, ContainerUsage>;

/** Ending a pod that holds less than this would lose a task and free nothing, as when the disk is full of data. */
const WORTH_EVICTING: Record<EvictionSignal, number> = { memory: 0, disk: 2 ** 20, inodes: 100, pids: 0 };
/** The most urgent first. */
const STORAGE_SIGNALS = ['disk', 'inodes'] as const;
/** As kubelet's metrics have them. */
const SIGNAL_NAMES = {
  memory: 'memory.available',
  disk: 'nodefs.available',
  inodes: 'nodefs.inodesFree',
  pids: 'pid.available',
};
/** An evicted pod's memory and files take a moment to show as free. */
const SETTLE_MS = 2000;
/** A pod that will not end, as in uninterruptible sleep, holds up the eviction of others for this long. */
const EVICTION_TIMEOUT_MS = 10_000;

/**
 * Evicts pods that are over their own limits on storage and, while the node is short of memory or disk, one pod at a
 * time for each. A shortage of process IDs only keeps new pods away.
 */
export class Evictor {
  readonly #options: EvictorOptions;
  /** The UIDs of pods that have been evicted and have yet to end. */
  readonly #ending = new Set<string>();

  constructor(options: EvictorOptions) {
    this.#options = options;
  }

  /** Acts on the node's measurements until `signal` aborts. With no shortage and no such limit, it measures no pod. */
  async follow(signal: AbortSignal): Promise<void> {
    const { node, runner, log } = this.#options;
    // Memory has rounds of its own, since counting a pod's files or removing images can take minutes.
    const running = new Set<'memory' | 'storage'>();
    const startRound = (kind: 'memory' | 'storage', round: () => Promise<void>): void => {
      if (running.has(kind)) return;
      running.add(kind);
      void round()
        .catch((error) => log.warn(`cannot check whether a pod must be evicted: ${errorMessage(error)}`))
        .finally(() => running.delete(kind));
    };
    const stopListening = node.onMeasured((measurement) => {
      const memory = this.#findShortage(['memory'], measurement);
      if (memory) startRound('memory', () => this.#relieve(['memory'], memory, signal));
      const isShort = this.#findShortage(STORAGE_SIGNALS, measurement) !== undefined;
      if (isShort || runner.list().some(isLimited)) startRound('storage', () => this.#checkStorage(isShort, signal));
    });
    await untilAborted(signal);
    stopListening();
  }

  async #checkStorage(wasShort: boolean, signal: AbortSignal): Promise<void> {
    const { node, reclaimDisk, log } = this.#options;
    if (await this.#evictOverruns(signal)) await sleep(SETTLE_MS, signal);
    if (!wasShort || signal.aborted || !this.#findShortage(STORAGE_SIGNALS, node.refresh())) return;
    await reclaimDisk?.().catch((error) => log.warn(`cannot free disk space: ${errorMessage(error)}`));
    await this.#relieve(STORAGE_SIGNALS, this.#findShortage(STORAGE_SIGNALS, node.refresh()), signal);
  }

  /** Evicts one pod after another, until none of `signals` is short or no pod is left to evict. */
  async #relieve(signals: readonly EvictionSignal[], first: Pressure | undefined, signal: AbortSignal): Promise<void> {
    const { node } = this.#options;
    for (let shortage = first; shortage && !signal.aborted; shortage = this.#findShortage(signals, node.refresh())) {
      const victim = selectPodToEvict(await this.#listCandidates(shortage, signal), shortage);
      if (!victim || signal.aborted) return;
      publishActivity({ kind: 'eviction', signal: SIGNAL_NAMES[shortage.of] });
      await this.#evict(victim.pod, formatPressureMessage(shortage, victim), signal);
      await sleep(SETTLE_MS, signal);
    }
  }

  #findShortage(signals: readonly EvictionSignal[], measurement: Measurement): Pressure | undefined {
    const { thresholds = defaultThresholds } = this.#options;
    return signals.map((of) => detectPressure(of, measurement, thresholds)).find(Boolean);
  }

  async #evictOverruns(signal: AbortSignal): Promise<boolean> {
    const evictions: Promise<void>[] = [];
    for (const view of this.#listRemaining().filter(isLimited)) {
      const overrun = findStorageOverrun(view.pod, await this.#measureStorage(view, signal));
      if (!overrun || signal.aborted || this.#isEnding(view)) continue;
      publishActivity({ kind: 'eviction', signal: 'ephemeralpodfs.limit' });
      evictions.push(this.#evict(view.pod, overrun, signal));
    }
    return (await Promise.all(evictions)).length > 0;
  }

  async #listCandidates({ of }: Pressure, signal: AbortSignal): Promise<Candidate[]> {
    const usages = of === 'memory' ? await this.#options.usage.containers() : undefined;
    const candidates: Candidate[] = [];
    for (const view of this.#listRemaining().filter(isReplaceable)) {
      const uses = usages
        ? listContainerUsage(view, usages).reduce((sum, { usage }) => sum + (usage?.memory.workingSetBytes ?? 0), 0)
        : sumUsage(await this.#measureStorage(view, signal))[of === 'disk' ? 'bytes' : 'inodes'];
      if (uses > WORTH_EVICTING[of]) candidates.push({ pod: view.pod, uses });
    }
    // The other kind of shortage may have taken a pod while these were measured.
    return candidates.filter((candidate) => !this.#isEnding(candidate));
  }

  async #measureStorage(view: PodView, signal: AbortSignal): Promise<PodStorage> {
    const { layout, log } = this.#options;
    const { pod } = view;
    // One pod that cannot be measured, as while it is deleted, must not shield the others.
    const usages = await this.#options.usage
      .containers({ podUid: pod.metadata.uid, writableLayer: true })
      .catch((error): Usages => {
        log.warn(
          `cannot measure the containers of pod ${pod.metadata.namespace}/${pod.metadata.name}: ${errorMessage(error)}`,
        );
        return new Map();
      });
    const storage: PodStorage = { containers: new Map(), volumes: new Map() };
    for (const { name, usage } of listContainerUsage(view, usages)) {
      const logs = await measureDiskUsage(join(getLogDirectory(layout, pod), name), signal);
      const { usedBytes = 0, usedInodes = 0 } = usage?.writableLayer ?? {};
      storage.containers.set(name, { bytes: logs.bytes + usedBytes, inodes: logs.inodes + usedInodes });
    }
    for (const { name, emptyDir } of pod.spec.volumes ?? []) {
      if (!emptyDir || emptyDir.medium === 'Memory') continue;
      const folder = join(getVolumeParent(layout, pod.metadata.uid, { emptyDir: {} }), name);
      storage.volumes.set(name, await measureDiskUsage(folder, signal));
    }
    return storage;
  }

  #listRemaining(): PodView[] {
    return this.#options.runner.list().filter((view) => !this.#isEnding(view));
  }

  #isEnding({ pod }: Pick<PodView, 'pod'>): boolean {
    return this.#ending.has(pod.metadata.uid);
  }

  async #evict({ metadata: { namespace, name, uid } }: Pod, message: string, stop: AbortSignal): Promise<void> {
    const { runner, log } = this.#options;
    log.warn(`evicting pod ${namespace}/${name}: ${message}`);
    this.#ending.add(uid);
    const ended = runner
      .evict(uid, message)
      .catch((error) => log.warn(`cannot evict pod ${namespace}/${name}: ${errorMessage(error)}`))
      .finally(() => this.#ending.delete(uid));
    await waitAtMost(EVICTION_TIMEOUT_MS, stop, ended);
  }
}

function isEvictable({ pod, status, dropped }: PodView): boolean {
  return !dropped && !hasFinished(status) && !isCritical(pod);
}

function isLimited(view: PodView): boolean {
  return isEvictable(view) && hasStorageLimit(view.pod);
}

/** No controller would start a local service again, so it is spared as kubelet spares its static pods. */
function isReplaceable(view: PodView): boolean {
  return isEvictable(view) && (view.source === 'api' || view.pod.spec.restartPolicy !== 'Always');
}

function listContainerUsage(
  { status }: PodView,
  usages: Usages,
): { name: string; usage: ContainerUsage | undefined }[] {
  return allStatuses(status).map((container) => ({
    name: container.name,
    usage: usages.get(parseContainerId(container)),
  }));
}
