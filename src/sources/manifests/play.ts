import { join } from 'node:path';
import { UserError } from '../../errors/errors.js';
import type { Layout } from '../../host/layout.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import { allContainers } from '../../pod-api/pod.js';
import type { PodEvent, PodListener, PodObjects, PodSource } from '../../pod-api/source.js';
import { getLogDirectory } from '../../pods/logs/folders.js';
import { markVerbatim } from '../../runtime/verbatim-log.js';
import { createPod, type Declared, markDeleted } from './declared.js';
import { LocalObjects } from './objects.js';

/** Each pod is announced before anything else is said of it. */
export type PlayEvent =
  { pod: Pod; logFolder: string } | { uid: string; status: PodStatus } | { uid: string; event: PodEvent };

/** One set of manifests that is being run. */
export interface Play {
  /** Deletes its pods gracefully. */
  stop(): void;
  /** Resolves when they are all gone, or the source has closed. */
  ended: Promise<void>;
}

interface Cast {
  pods: Map<string, Pod>;
  objects: LocalObjects;
  tell(news: PlayEvent): void;
  end(): void;
}

export interface PlaySourceOptions {
  nodeName: string;
  layout: Layout;
  /** The one process that may play, if the node lives only as long as that one's play. */
  hostPid?: number;
}

/** Runs fixed sets of manifests for callers who wait for them. Every play makes new pods, and none outlives the node. */
export class PlaySource implements PodSource {
  readonly name = 'play';
  readonly #options: PlaySourceOptions;
  /** By the UIDs of its pods. */
  readonly #casts = new Map<string, Cast>();
  #listener: PodListener | undefined;

  constructor(options: PlaySourceOptions) {
    this.#options = options;
  }

  /** Drops whatever an earlier agent's plays have left. */
  open(listener: PodListener): void {
    this.#listener = listener;
    listener.replace([]);
  }

  close(): void {
    this.#listener = undefined;
    for (const cast of this.#casts.values()) cast.end();
    this.#casts.clear();
  }

  checkCaller(pid: number): void {
    const { hostPid = pid } = this.#options;
    if (hostPid === pid) return;
    throw new UserError(
      `another "agent play" (process ${hostPid}) is using this root folder; ` +
        'wait for it, use another --root-dir, or start "agent run", which takes any number of plays',
    );
  }

  start(declared: Declared[], tell: (news: PlayEvent) => void): Play {
    const created = declared.flatMap((it) => (it.kind === 'Pod' ? [createPod(it.object, this.#options.nodeName)] : []));
    for (const pod of created) {
      const logFolder = getLogDirectory(this.#options.layout, pod);
      for (const { name } of allContainers(pod.spec)) markVerbatim(join(logFolder, name));
    }
    const pods = new Map(created.map((pod) => [pod.metadata.uid, pod]));
    const objects = new LocalObjects();
    objects.replace(new Map(declared.map((it) => [it.key, it])));
    const ended = new Promise<void>((end) => {
      const cast = { pods, objects, tell, end };
      if (!this.#listener || pods.size === 0) end();
      else for (const uid of pods.keys()) this.#casts.set(uid, cast);
    });
    for (const pod of created) tell({ pod, logFolder: getLogDirectory(this.#options.layout, pod) });
    for (const pod of created) this.#listener?.put(pod);
    const stop = (): void => {
      for (const [uid, pod] of pods) {
        const deleted = markDeleted(pod);
        pods.set(uid, deleted);
        this.#listener?.put(deleted);
      }
    };
    return { stop, ended };
  }

  objectsFor(pod: Pod, onChange: () => void): PodObjects {
    return (this.#casts.get(pod.metadata.uid)?.objects ?? new LocalObjects()).viewFor(pod, onChange);
  }

  report({ metadata: { uid } }: Pod, status: PodStatus): void {
    this.#casts.get(uid)?.tell({ uid, status });
  }

  record({ metadata: { uid } }: Pod, event: PodEvent): void {
    this.#casts.get(uid)?.tell({ uid, event });
  }

  finishDeletion({ metadata: { uid } }: Pod): void {
    const cast = this.#casts.get(uid);
    this.#casts.delete(uid);
    cast?.pods.delete(uid);
    // Not from inside the runner's own call.
    setImmediate(() => {
      this.#listener?.drop(uid);
      if (cast?.pods.size === 0) cast.end();
    });
  }
}
