// Static pods by kubelet's rules, and the adoption of those that kubelet left running.
import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage, UserError } from '../errors/errors.js';
import { rethrowIfExhausted } from '../errors/exhaustion.js';
import type { Layout } from '../host/layout.js';
import type { Pod } from '../kube/types.js';
import type { Runtime, Sandbox } from '../runtime/contract.js';
import { HASH, SEEN, SOURCE, TOLERATES_EVICTION } from '../sources/api/mirror-pod.js';
import { listManifests, loadManifest } from '../sources/manifests/folder.js';
import type { ManifestSourceOptions } from '../sources/manifests/source.js';

export interface StaticPodOptions {
  folder: string;
  nodeName: string;
  layout: Layout;
  runtime: Runtime;
}

const GRACE = 'io.kubernetes.pod.terminationGracePeriod';
/** kubelet reads every file that is not hidden, whatever its name ends in. */
const FILE_NAMES = /^[^.]/;

/**
 * kubelet derives a static pod's UID from a dump of its own data structures, which nothing else can repeat. So a running
 * pod keeps its UID if its file has not changed since kubelet read it. kubelet's other static pods are stopped first,
 * since their successors need their ports and files.
 */
export async function adoptStaticPods(
  options: StaticPodOptions,
): Promise<Pick<ManifestSourceOptions, 'fileNames' | 'onlyPods' | 'amendPod'>> {
  const { folder, nodeName, layout, runtime } = options;
  const found = (await runtime.listSandboxes()).filter(
    ({ ready, annotations, pod }) => ready && annotations[SOURCE] === 'file' && !existsSync(join(layout.pods, pod.uid)),
  );
  const { changeTimes, faults } = found.length > 0 ? await readFolder(folder, nodeName) : { faults: [] };
  const unlisted = found.filter(({ pod }) => !changeTimes?.has(getKey(pod)));
  if (unlisted.length > 0 && faults.length > 0) {
    throw new UserError(
      `${faults.join('; ')}. kubelet's static pods (${unlisted.map(({ pod }) => getKey(pod)).join(', ')}) ` +
        'are left running until the file is fixed or removed',
    );
  }
  const isCurrent = ({ pod, annotations }: Sandbox): boolean =>
    (changeTimes?.get(getKey(pod)) ?? Number.POSITIVE_INFINITY) <= Date.parse(annotations[SEEN] ?? '');
  await Promise.all(found.filter((sandbox) => !isCurrent(sandbox)).map((sandbox) => stopPod(runtime, sandbox)));

  const adoptable = new Map(found.filter(isCurrent).map((sandbox) => [getKey(sandbox.pod), sandbox]));
  return {
    fileNames: FILE_NAMES,
    onlyPods: true,
    amendPod({ metadata, spec, ...rest }): Pod {
      const name = `${metadata.name}-${nodeName}`;
      const key = getKey({ ...metadata, name });
      const running = adoptable.get(key);
      adoptable.delete(key);
      const uid = running?.pod.uid ?? metadata.uid.replaceAll('-', '');
      const seen = running?.annotations[SEEN] ?? new Date().toISOString();
      const annotations = { ...metadata.annotations, [SOURCE]: 'file', [SEEN]: seen, [HASH]: uid };
      const tolerations = [...(spec.tolerations ?? []), TOLERATES_EVICTION];
      return { ...rest, metadata: { ...metadata, name, uid, annotations }, spec: { ...spec, nodeName, tolerations } };
    },
  };
}

/** When each pod's file last changed, and what is wrong with the others. */
async function readFolder(
  folder: string,
  nodeName: string,
): Promise<{ changeTimes?: Map<string, number>; faults: string[] }> {
  const changeTimes = new Map<string, number>();
  const faults: string[] = [];
  for (const name of listManifests(folder, FILE_NAMES).keys()) {
    const path = join(folder, name);
    try {
      for (const declared of (await loadManifest(path)).objects) {
        if (declared.kind !== 'Pod') continue;
        const { metadata } = declared.object;
        const key = getKey({ ...metadata, name: `${metadata.name}-${nodeName}` });
        if (!changeTimes.has(key)) changeTimes.set(key, Math.floor(statSync(path).ctimeMs));
      }
    } catch (error) {
      rethrowIfExhausted(error);
      faults.push(errorMessage(error));
    }
  }
  return { changeTimes, faults };
}

async function stopPod(runtime: Runtime, { id, pod }: Sandbox): Promise<void> {
  const containers = await runtime.listContainers(pod.uid);
  await Promise.all(containers.map((each) => runtime.stopContainer(each.id, Number(each.annotations[GRACE] ?? 30))));
  await runtime.removeSandbox(id);
}

function getKey({ namespace, name }: { namespace: string; name: string }): string {
  return `${namespace}/${name}`;
}
