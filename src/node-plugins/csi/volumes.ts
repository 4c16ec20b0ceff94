import { mkdirSync } from 'node:fs';
import { errorMessage } from '../../errors/errors.js';
import type { KubeletFolders } from '../../host/layout.js';
import type { KubeClient } from '../../kube/client.js';
import { apiPath } from '../../kube/paths.js';
import type { Node } from '../../kube/types.js';
import { type Backoff, delayAfter } from '../../time/backoff.js';
import type { OnStep } from '../../time/long-call.js';
import { KeyedLock } from '../../time/semaphore.js';
import { sleep } from '../../time/timers.js';
import type { NodePluginsOptions } from '../contract.js';
import { FOLDER_MODE, getPublishPath, isMounted, listSubfolders } from '../folders.js';
import { isRefusal } from './driver.js';
import { CsiDrivers } from './drivers.js';
import { NodeStorage } from './node-storage.js';
import {
  getAttachmentName,
  getStagingPath,
  getUniqueName,
  listPublished,
  listStaged,
  readRecord,
  removeMountPoint,
  removeRecord,
  type VolumeId,
  writeRecord,
} from './records.js';
import {
  buildPublishContext,
  buildVolumeCapability,
  type CsiRequest,
  nodeAppliesFsGroup,
  readDriverSpec,
  readSecrets,
} from './requests.js';

export interface Published {
  /** Whether it falls to the node to give the files to the pod's `fsGroup`. */
  appliesFsGroup: boolean;
  /** Whether the driver wants to be asked again from time to time. */
  requiresRepublish: boolean;
}

interface Attachment {
  metadata: { deletionTimestamp?: string };
  status?: { attached?: boolean; attachmentMetadata?: Record<string, string> };
}

const ATTACH_POLL: Backoff = { initialMs: 100, maxMs: 5000, factor: 1.3 };

/**
 * Takes CSI volumes through attach, stage and publish, and back. Every step can be repeated, by a later agent or by
 * kubelet. Files in a volume are never removed here.
 */
export class CsiVolumes {
  readonly drivers: CsiDrivers;
  readonly #folders: KubeletFolders;
  readonly #nodeName: string;
  readonly #closing: AbortSignal;
  readonly #storage: NodeStorage;
  /** By unique name: a driver gets one call at a time about a volume. */
  readonly #lock = new KeyedLock();
  /** By pod UID, the volumes that it has asked this agent for. They may have no record yet. */
  readonly #requested = new Map<string, Map<string, VolumeId>>();
  /** The unique names of those that this agent has staged. */
  readonly #staged = new Set<string>();

  constructor(options: NodePluginsOptions, closing: AbortSignal) {
    const listUsed = (): Set<string> =>
      new Set([...this.#listPodVolumes(), ...listStaged(this.#folders)].map(getUniqueName));
    this.#folders = options.folders;
    this.#nodeName = options.node.name;
    this.#closing = closing;
    this.#storage = new NodeStorage(options, listUsed, closing);
    this.drivers = new CsiDrivers(this.#storage, options.log, closing);
  }

  isUsedBy(podUid: string): boolean {
    return this.#requested.has(podUid);
  }

  /** `signal` ends the wait for an attachment. A call to the driver runs to its end. */
  async publish(request: CsiRequest, onStep: OnStep, signal: AbortSignal): Promise<Published> {
    const { pod, driverName, volumeHandle, lifecycle } = request;
    const { uid } = pod.metadata;
    const volume = { driverName, volumeHandle };
    const uniqueName = getUniqueName(volume);
    onStep('the API server');
    const client = await this.#storage.connect();
    const driver = await this.drivers.require(driverName);
    const spec = await readDriverSpec(client, request);
    const capabilities = await driver.getCapabilities(onStep);
    signal.throwIfAborted();
    this.#requested.set(uid, (this.#requested.get(uid) ?? new Map()).set(uniqueName, volume));

    const isPersistent = lifecycle === 'Persistent';
    const isAttached = isPersistent && spec.attachRequired !== false;
    const isStaged = isPersistent && capabilities.has('STAGE_UNSTAGE_VOLUME');
    const common = {
      volumeId: volumeHandle,
      publishContext: isAttached ? await this.#waitForAttachment(client, volume, onStep, signal) : undefined,
      stagingTargetPath: isStaged ? getStagingPath(this.#folders, volume) : undefined,
      volumeCapability: buildVolumeCapability(request, capabilities),
    };
    const { volumeContext, tokens } = await buildPublishContext(request, spec);
    const secrets = await readSecrets(client, request.publishSecret);
    const targetPath = getPublishPath(this.#folders, uid, request.name);
    const record = {
      ...volume,
      specVolID: request.name,
      nodeName: this.#nodeName,
      attachmentID: getAttachmentName(volume, this.#nodeName),
      volumeLifecycleMode: lifecycle,
    };

    await this.#hold(volume, onStep, async () => {
      if (signal.aborted || !this.#requested.get(uid)?.has(uniqueName)) throw new Error('the pod has ended');
      if (isStaged && !this.#staged.has(uniqueName)) {
        const stageSecrets = await readSecrets(client, request.stageSecret);
        const path = getStagingPath(this.#folders, volume);
        await mountRecorded(path, volume, () => {
          if (!isMounted(path)) mkdirSync(path, { recursive: true, mode: FOLDER_MODE });
          return driver.stage({ ...common, volumeContext: request.attributes, secrets: stageSecrets }, onStep);
        });
        this.#staged.add(uniqueName);
      }
      await mountRecorded(targetPath, record, () =>
        driver.publish({ ...common, targetPath, readonly: request.readOnly, secrets, volumeContext }, tokens, onStep),
      );
    });
    return {
      appliesFsGroup: nodeAppliesFsGroup(request, spec, capabilities),
      requiresRepublish: spec.requiresRepublish === true,
    };
  }

  /** Unpublishes a pod's volumes, and unstages those that it was the last to use. */
  async release(podUid: string, onStep: OnStep): Promise<void> {
    const volumes = new Map(this.#listPodVolumes([podUid]).map((volume) => [getUniqueName(volume), volume]));
    await finishAll([...volumes.values()].map((volume) => this.#release(podUid, volume, onStep)));
    // A crash can leave a folder without a record.
    for (const { path } of listPublished(this.#folders, podUid)) {
      removeMountPoint(path);
      removeRecord(path);
    }
    this.#requested.delete(podUid);
  }

  async releaseUnused(): Promise<void> {
    const onStep = (): void => {};
    const used = new Set(this.#listPodVolumes().map(getUniqueName));
    const unused = listStaged(this.#folders).filter((volume) => !used.has(getUniqueName(volume)));
    await finishAll(
      unused.map(async (volume) => {
        await this.#hold(volume, onStep, () => this.#unstageIfUnused(volume, onStep));
        this.#storage.update();
      }),
    );
  }

  /** Gives the attacher's publish context. The volume is marked in use first, so that it cannot be detached after the check. */
  async #waitForAttachment(
    client: KubeClient,
    volume: VolumeId,
    onStep: OnStep,
    signal: AbortSignal,
  ): Promise<Record<string, string> | undefined> {
    const uniqueName = getUniqueName(volume);
    const name = getAttachmentName(volume, this.#nodeName);
    onStep(`the volume to be attached to this node (VolumeAttachment ${name})`);
    let node = await this.#storage.markInUse(uniqueName);
    for (let looks = 1; !node.status?.volumesAttached?.some((attached) => attached.name === uniqueName); looks++) {
      await sleep(delayAfter(looks, ATTACH_POLL), signal);
      signal.throwIfAborted();
      this.#closing.throwIfAborted();
      node = await client.get<Node>(apiPath('v1', 'nodes', undefined, this.#nodeName));
    }
    const { metadata, status } = await client.get<Attachment>(
      apiPath('storage.k8s.io/v1', 'volumeattachments', undefined, name),
    );
    if (!status?.attached || metadata.deletionTimestamp) throw new Error(`VolumeAttachment ${name} is not attached`);
    return status.attachmentMetadata;
  }

  /** The pod's records go last, so that whatever fails or is cut short is tried again. */
  async #release(podUid: string, volume: VolumeId, onStep: OnStep): Promise<void> {
    const uniqueName = getUniqueName(volume);
    await this.#hold(volume, onStep, async () => {
      const published = listPublished(this.#folders, podUid).filter(
        (each) => each.volume && getUniqueName(each.volume) === uniqueName,
      );
      for (const { path } of published) {
        const driver = await this.drivers.require(volume.driverName);
        await driver.unpublish(volume.volumeHandle, path, onStep);
        removeMountPoint(path);
      }
      await this.#unstageIfUnused(volume, onStep, podUid);
      for (const { path } of published) removeRecord(path);
      this.#requested.get(podUid)?.delete(uniqueName);
    });
    this.#storage.update();
  }

  async #unstageIfUnused(volume: VolumeId, onStep: OnStep, leavingPod?: string): Promise<void> {
    const uniqueName = getUniqueName(volume);
    const path = getStagingPath(this.#folders, volume);
    if (!readRecord(path)) return;
    const others = this.#listPods().filter((uid) => uid !== leavingPod);
    if (this.#listPodVolumes(others).some((used) => getUniqueName(used) === uniqueName)) return;

    const driver = await this.drivers.require(volume.driverName);
    this.#staged.delete(uniqueName);
    // kubelet leaves a record even for a driver that does not stage.
    if ((await driver.getCapabilities(onStep)).has('STAGE_UNSTAGE_VOLUME'))
      await driver.unstage(volume.volumeHandle, path, onStep);
    removeMountPoint(path);
    removeRecord(path);
  }

  #hold(volume: VolumeId, onStep: OnStep, work: () => Promise<void>): Promise<void> {
    onStep(`CSI driver ${volume.driverName} to answer an earlier call about the volume`);
    return this.#lock.hold(getUniqueName(volume), work);
  }

  #listPods(): string[] {
    return [...new Set([...listSubfolders(this.#folders.pods), ...this.#requested.keys()])];
  }

  /** The volumes that pods have published, or are about to. */
  #listPodVolumes(podUids = this.#listPods()): VolumeId[] {
    return podUids.flatMap((uid) => [
      ...(this.#requested.get(uid)?.values() ?? []),
      ...listPublished(this.#folders, uid).flatMap(({ volume }) => volume ?? []),
    ]);
  }
}

/** Writes the record of `path`, then has a driver mount there. A refused first call needs no undoing, so its record goes. */
async function mountRecorded(
  path: string,
  record: VolumeId & Record<string, string>,
  mount: () => Promise<void>,
): Promise<void> {
  const earlier = readRecord(path);
  if (earlier && getUniqueName(earlier) !== getUniqueName(record))
    throw new Error(`${path} is in use for another volume of the same name; rename one of them`);
  if (!earlier) writeRecord(path, record);
  try {
    await mount();
  } catch (error) {
    if (!earlier && isRefusal(error) && !isMounted(path)) {
      removeMountPoint(path);
      removeRecord(path);
    }
    throw error;
  }
}

/** Waits for all, so that one driver's fault stops no other's work, and then fails with every fault. */
async function finishAll(work: Promise<void>[]): Promise<void> {
  const faults = (await Promise.allSettled(work)).flatMap((each) => (each.status === 'rejected' ? [each.reason] : []));
  if (faults.length > 0) throw new Error(faults.map(errorMessage).join('; '));
}
