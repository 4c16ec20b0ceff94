// Tells what earlier agents handed to a caller from what they were still making, or undoing, when they ended.

import { join } from 'node:path';
import { listIfPresent } from '../../host/files.js';
import { readJson } from '../../host/json.js';
import { removeTree } from '../../host/mounts.js';
import { type ContainerRecord, discardContainer, ProcessContainer } from './container.js';
import { type RuntimeDeps, undo } from './deps.js';
import { TRIAL_POD_PREFIX } from './detect-isolation.js';
import { recordFile, type Stored } from './records.js';
import { ProcessSandbox, type SandboxRecord } from './sandbox.js';

export interface Recovered {
  sandboxes: ProcessSandbox[];
  containers: ProcessContainer[];
}

/** What decides whether a sandbox or container is kept. */
interface Candidate {
  name: string;
  isUsed: boolean;
  /** No caller will ever ask for it, or for its removal. */
  isStray: boolean;
  createdAt: number;
}

/** Adopts what is in the runtime's folder. No two of them share a name; the rest is removed in the background. */
export async function recover(deps: RuntimeDeps): Promise<Recovered> {
  const found = await adoptAll(deps);
  const started = found.containers.filter(({ wasStarted }) => wasStarted);
  const used = new Set(started.map(({ record }) => record.description.sandboxId));
  const sandboxes = dropDuplicates(found.sandboxes, ({ id, name, record: { pod, createdAt } }) => ({
    name: `${pod.uid}/${name}`,
    isUsed: used.has(id),
    isStray: pod.uid.startsWith(TRIAL_POD_PREFIX),
    createdAt,
  }));
  const keptSandboxes = new Set(sandboxes.kept.map(({ id }) => id));
  const containers = dropDuplicates(found.containers, ({ name, wasStarted, record: { description } }) => ({
    name: `${description.podUid}/${name}`,
    isUsed: wasStarted,
    isStray:
      description.podUid.startsWith(TRIAL_POD_PREFIX) || !(wasStarted || keptSandboxes.has(description.sandboxId)),
    createdAt: description.createdAt,
  }));
  void undo(async () => {
    await Promise.all(containers.dropped.map((container) => container.remove()));
    await Promise.all(sandboxes.dropped.map((sandbox) => sandbox.remove()));
  });
  return { sandboxes: sandboxes.kept, containers: containers.kept };
}

/** If one cannot be adopted, none is, so that the attempt can be repeated. */
async function adoptAll(deps: RuntimeDeps): Promise<Recovered> {
  const sandboxRecords = readRecords<SandboxRecord>(join(deps.folder, 'sandboxes'), (_, path) => removeTree(path));
  const containerRecords = readRecords<ContainerRecord>(join(deps.folder, 'containers'), (id) =>
    discardContainer(deps, id),
  );
  const sandboxes = sandboxRecords.map((record) => ProcessSandbox.adopt(deps, record));
  const containers = containerRecords.map((record) => ProcessContainer.adopt(deps, record));
  const outcomes = await Promise.allSettled([...sandboxes, ...containers]);
  try {
    return { sandboxes: await Promise.all(sandboxes), containers: await Promise.all(containers) };
  } catch (error) {
    for (const outcome of outcomes) if (outcome.status === 'fulfilled') outcome.value.close();
    throw error;
  }
}

/** A folder without a whole record never had a process, and is given to `discard`. */
function readRecords<Kind extends Stored>(
  folder: string,
  discard: (id: string, path: string) => Promise<void>,
): Kind[] {
  return listIfPresent(folder).flatMap((id) => {
    const record = readJson<Kind>(recordFile(join(folder, id)));
    if (!record) void undo(() => discard(id, join(folder, id)));
    return record ? [record] : [];
  });
}

/**
 * A creation that fails gives up its name at once, but its folder only when the machine allows. So a name may be on
 * disk twice, and only the later of the two can have been used. Use goes before time, since a clock can be set back.
 */
function dropDuplicates<Item>(items: Item[], describe: (item: Item) => Candidate): { kept: Item[]; dropped: Item[] } {
  const candidates = items.map((item) => ({ item, ...describe(item) }));
  candidates.sort((one, other) => Number(other.isUsed) - Number(one.isUsed) || other.createdAt - one.createdAt);
  const taken = new Set<string>();
  const kept: Item[] = [];
  const dropped: Item[] = [];
  for (const { item, name, isStray } of candidates) {
    if (isStray || taken.has(name)) {
      dropped.push(item);
    } else {
      kept.push(item);
      taken.add(name);
    }
  }
  return { kept: kept.reverse(), dropped };
}
