// What a pod asks of the node's owner: to run an app, with some rights, among some parties, on some input.
import { withCause } from '../../errors/causes.js';
import { sha256 } from '../../host/sha256.js';
import type { Mapping } from '../../kube/plain-data.js';
import type { Container, Pod } from '../../kube/types.js';
import type { NodeSecret } from '../../pod-api/hooks.js';
import { allContainers } from '../../pod-api/pod.js';
import { type App, type AppSource, computeFingerprint, describeApp, listObjects } from './app.js';
import { listNeeds, type Need, type NodeLimits } from './needs.js';
import { type ObjectReader, ObjectSnapshot } from './objects.js';

export interface Request {
  podUid: string;
  app: App;
  fingerprint: string;
  /** By container. `name` is as the pod gives it. */
  images: Record<string, { name: string; id: string }>;
  needs: Need[];
  task: Task;
}

/** What differs between the runs of one app. */
export interface Task {
  id?: string;
  initiator?: string;
  /** The other domains that take part. */
  parties: string[];
  /** Usually one. Each of them reaches a container. */
  inputs: string[];
  inputDigest?: string;
  clusterDefinition?: string;
  /** By port number. */
  portScopes?: Record<string, string>;
}

/** How a control plane hands tasks to a node. Without any, every variable is a part of the app. */
export interface TaskConventions extends Pick<AppSource, 'actedOn' | 'variesByTask'> {
  domainId: string;
  /** `snapshot` has what the pod's spec names. Anything else that a container will be given must be added to it. */
  readTask(pod: Pod, objects: ObjectReader, snapshot: ObjectSnapshot): Promise<TaskReading>;
}

export interface TaskReading {
  task: Omit<Task, 'inputDigest'>;
  /** What is a part of the app though no field of the pod names it. */
  extras: Mapping;
  secrets: NodeSecret[];
  /** Those that plugins need, and whose values only name something that `extras` covers. */
  annotations: Record<string, string>;
}

export interface RequestSources {
  objects: ObjectReader;
  resolveImage: (container: Container) => Promise<string>;
  conventions?: TaskConventions;
  limits: NodeLimits;
}

export interface Reading {
  request: Request;
  snapshot: ObjectSnapshot;
  /** All that the pod's containers may be made from. */
  metadata: Pick<App, 'labels' | 'annotations'>;
}

const KIND_NAMES = {
  configMap: 'configmap',
  secret: 'secret',
  claimedVolume: 'volume of claim',
  runtimeHandler: 'runtime class',
};
const NO_TASK: TaskReading = { task: { parties: [], inputs: [] }, extras: {}, secrets: [], annotations: {} };

/** Fails while an image or an object that the pod needs cannot be had: nobody can approve what is not there. */
export async function readRequest(pod: Pod, sources: RequestSources): Promise<Reading> {
  const { objects, conventions } = sources;
  const snapshot = new ObjectSnapshot();
  await Promise.all(
    listObjects(pod).map(async ({ kind, name, isRequired }) => {
      if ((await snapshot.read(objects, kind, name)) !== undefined || !isRequired) return;
      const what = `${KIND_NAMES[kind]} "${name}"`;
      throw withCause(new Error(`${what} not found`), 'missing-object', what);
    }),
  );
  const { task, extras, secrets, annotations } = (await conventions?.readTask(pod, objects, snapshot)) ?? NO_TASK;
  const images: Request['images'] = {};
  for (const container of allContainers(pod.spec))
    images[container.name] = { name: container.image ?? '', id: await sources.resolveImage(container) };

  const app = describeApp({
    pod,
    imageIds: Object.fromEntries(Object.entries(images).map(([container, { id }]) => [container, id])),
    objects: snapshot,
    actedOn: conventions?.actedOn ?? { labels: [], annotations: [] },
    variesByTask: conventions?.variesByTask ?? (() => false),
    extras,
  });
  const request = {
    podUid: pod.metadata.uid,
    app,
    fingerprint: computeFingerprint(app),
    images,
    needs: listNeeds(app, secrets, sources.limits),
    task: { ...task, inputDigest: task.inputs.length > 0 ? sha256(task.inputs.join('\0')) : undefined },
  };
  return { request, snapshot, metadata: { labels: app.labels, annotations: { ...app.annotations, ...annotations } } };
}
