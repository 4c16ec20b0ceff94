// The last that was known of pods that are gone, kept for whoever asks why after the agent has restarted.
import { join } from 'node:path';
import { readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import { RotatingFile } from '../host/rotating-file.js';
import type { Container } from '../kube/types.js';
import type { PodView } from '../pod-api/runner.js';

const VERSION = 1;
/** A file holds a few hundred pods. */
const ROTATION = { maxBytes: 2 ** 20, maxFiles: 2 };

/** Adds a line of JSON. It starts with the line break, so a line torn by a power cut spoils no other. */
export function recordDeletedPod(layout: Layout, view: PodView): void {
  const file = new RotatingFile(getFile(layout), ROTATION);
  try {
    file.append(`\n${JSON.stringify({ version: VERSION, view: trimView(view) })}`);
  } finally {
    file.close();
  }
}

/** The oldest first. */
export function readDeletedPods(layout: Layout): PodView[] {
  const lines = [`${getFile(layout)}.1`, getFile(layout)].flatMap((file) => readIfPresent(file)?.split('\n') ?? []);
  return lines.flatMap((line) => {
    try {
      const { version, view } = JSON.parse(line) as { version: number; view: PodView };
      return version === VERSION ? [view] : [];
    } catch {
      return [];
    }
  });
}

function getFile({ state }: Layout): string {
  return join(state, 'departed.jsonl');
}

/** Variables, commands and annotations may hold secrets, which must not outlast their pod. */
function trimView({ pod: { metadata, spec }, ...rest }: PodView): PodView {
  const { namespace, name, uid } = metadata;
  const bare = (container: Container): Container => {
    const { name, image, resources, restartPolicy, ports, securityContext, volumeMounts } = container;
    return { name, image, resources, restartPolicy, ports, securityContext, volumeMounts };
  };
  const { hostNetwork, dnsPolicy, securityContext } = spec;
  const volumes = spec.volumes?.map(({ name, hostPath, configMap, secret }) => ({ name, hostPath, configMap, secret }));
  const containers = { initContainers: spec.initContainers?.map(bare), containers: spec.containers.map(bare) };
  const kept = { ...containers, hostNetwork, dnsPolicy, securityContext, volumes };
  return { ...rest, pod: { metadata: { namespace, name, uid }, spec: kept } };
}
