// Reading an image's files from containerd. CRI can mount an image only from containerd 2.1 on, and this works with all.
import { randomUUID } from 'node:crypto';
import { mkdirSync } from 'node:fs';
import type { LeasesDefinition } from '#proto/containerd/services/leases/v1/Leases.js';
import type { SnapshotsDefinition } from '#proto/containerd/services/snapshots/v1/Snapshots.js';
import { runProgram } from '../../host/children.js';
import { mountFileSystem, removeTree } from '../../host/mounts.js';
import { loadService } from '../../net/protos.js';
import { timestamp } from '../../time/timestamp.js';
import { RuntimeError } from '../contract.js';
import type { CriClient } from '../cri/client.js';

/** What an agent that dies during a copy leaves in containerd is collected after this long. */
const LEASE_MS = 24 * 3600_000;

/** Mounts a view of the image beside `target`, and copies it there. */
export async function copySnapshot(
  client: CriClient,
  { reference, snapshotter, timeoutMs }: { reference: string; snapshotter: string; timeoutMs: number },
  target: string,
): Promise<void> {
  const leases = loadService<LeasesDefinition>('containerd-leases.proto', 'containerd.services.leases.v1.Leases');
  const snapshots = loadService<SnapshotsDefinition>(
    'containerd-snapshots.proto',
    'containerd.services.snapshots.v1.Snapshots',
  );
  const { info } = await client.call('ImageStatus', { image: { image: reference }, verbose: true }, { timeoutMs });
  const { chainID: parent }: { chainID?: string } = JSON.parse(info.info ?? '{}');
  if (!parent) throw new RuntimeError('NotFound', `containerd has no layers of image ${reference}`);

  const id = `skiff-${randomUUID()}`;
  const headers = { 'containerd-namespace': 'k8s.io' };
  const labels = { 'containerd.io/gc.expire': timestamp(Date.now() + LEASE_MS) };
  const view = `${target}.view`;
  await client.invoke(leases.Create, { id, labels }, { timeoutMs, headers });
  try {
    const leased = { timeoutMs, headers: { ...headers, 'containerd-lease': id } };
    const { mounts } = await client.invoke(snapshots.View, { snapshotter, key: id, parent }, leased);
    mkdirSync(view, { mode: 0o700 });
    for (const mount of mounts) await mountFileSystem(mount, view);
    const { error, stderr } = await runProgram('cp', ['-a', '--', `${view}/.`, target]);
    if (error)
      throw new RuntimeError(
        'Failed',
        `cannot copy image ${reference}: ${stderr.split('\n')[0] || `cp ${error.message}`}`,
      );
  } finally {
    await removeTree(view);
    await client.invoke(leases.Delete, { id }, { timeoutMs, headers });
  }
}
