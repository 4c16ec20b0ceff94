// What a sealed pod was allowed. It is kept in the pod's checkpoint, so fields are only ever added.
import { randomUUID } from 'node:crypto';
import { bootId } from '../host/processes.js';
import { sameContent } from '../kube/compare.js';
import { type Approval, type Grants, pickGrants } from './approval/approval.js';
import type { Shortfall } from './approval/decision.js';
import type { Reading, Request, Task } from './approval/request.js';
import type { MountedView, OverlayGap } from './data/data-folder.js';
import { listOverlayViews } from './data/views.js';
import type { Isolation, SealDeps } from './deps.js';
import type { RunFacts } from './receipts/statement.js';

export interface Admission extends Pick<Request, 'fingerprint' | 'images'>, Pick<Reading, 'metadata'> {
  approval: Pick<Approval, 'name' | 'digest'>;
  /** When the pod came under that approval, in milliseconds. */
  admittedAt: number;
  grants: Grants;
  /** See `ObjectSnapshot.listDigests`. */
  objects: Record<string, string>;
  task: Omit<Task, 'inputs'>;
  views: MountedView[];
  isNetworkSealed: boolean;
  usesLandlock: boolean;
  /** Marks the sandbox that was made for these views and this network. It is random, so no pod can bring it along. */
  sandboxToken: string;
  /** Of the boot in which the pod last started a container. */
  bootId: string;
  isolation: RunFacts['isolation'];
}

/** Also makes the pod's private folders. */
export function admit(
  reading: Reading,
  approval: Approval,
  before: Admission | undefined,
  isolation: Isolation,
  deps: SealDeps,
): Admission {
  const {
    fingerprint,
    images,
    podUid,
    task: { inputs: _, ...task },
  } = reading.request;
  const grants = pickGrants(approval);
  const { gaps } = isolation;
  const overlayGap = grants.allow.includes('unconfined') ? findOverlayGap(grants, isolation, deps) : undefined;
  const write = [...grants.write, ...(overlayGap?.folders ?? [])];
  const views = deps.runtime ? deps.data.prepareViews(podUid, { ...grants, write }) : [];
  const isNetworkSealed = !gaps.network && !grants.allow.includes('node-network');
  const usesLandlock = gaps.underLandlock !== undefined && !grants.allow.includes('unconfined');
  const keepsSandbox =
    before?.isNetworkSealed === isNetworkSealed && sameContent(listOverlayViews(before.views), listOverlayViews(views));
  const notEnforced = [
    gaps.confinement && `confinement: ${gaps.confinement}`,
    gaps.underLandlock &&
      (usesLandlock ? `the task could ${gaps.underLandlock}` : 'confinement: it has no namespaces of its own'),
    !isNetworkSealed && 'network: it could reach any address, and its traffic was not counted',
    overlayGap && `private outputs: it wrote in place, since ${overlayGap.cause}`,
    ...reading.request.needs.flatMap(({ rights, cause }) =>
      rights[0] === 'unconfined' && !gaps.confinement ? `confinement: ${cause}` : [],
    ),
  ];
  const mechanisms = [isolation.name, isNetworkSealed && 'sealed network', usesLandlock && 'landlock'];
  return {
    approval: { name: approval.name, digest: approval.digest },
    admittedAt: before?.approval.name === approval.name ? before.admittedAt : Date.now(),
    fingerprint,
    grants,
    images,
    metadata: reading.metadata,
    objects: reading.snapshot.listDigests(),
    task,
    views,
    isNetworkSealed,
    usesLandlock,
    sandboxToken: keepsSandbox ? before.sandboxToken : randomUUID(),
    bootId: bootId(),
    isolation: {
      runtime: isolation.runtime,
      mechanisms: listPresent(mechanisms),
      notEnforced: listPresent(notEnforced),
    },
  };
}

/** What keeps this node from honouring an approval's grants of data. */
export function checkDataGrants(approval: Approval, isolation: Isolation, deps: SealDeps): Shortfall[] {
  const gap = approval.allow.includes('unconfined') ? undefined : findOverlayGap(approval, isolation, deps);
  if (!gap) return [];
  const cause = `it may read and create in one folder, and ${gap.cause}; grant two folders, or let it write in place`;
  return [{ cause, flag: '--allow unconfined' }];
}

/**
 * A pod keeps what it was given, in its volumes, its logs and its other containers. So when its control plane makes it
 * another app, an approval that grants less takes it over only if the owner gave that for this app since the pod began.
 */
export function checkTakeover(approval: Approval, before: Admission | undefined): Shortfall[] {
  if (!before || approval.name === before.approval.name || approval.fingerprint === before.fingerprint) return [];
  if (approval.fingerprint !== undefined && Date.parse(approval.approvedAt) > before.admittedAt) return [];
  const grantsAsMuch = Object.entries<string[]>(before.grants).every(([kind, held]) =>
    held.every((each) => (approval[kind as keyof Grants] as string[]).includes(each)),
  );
  return grantsAsMuch ? [] : [{ cause: `the pod has run under ${before.approval.name}, which grants more` }];
}

function findOverlayGap(grants: Grants, { gaps }: Isolation, { runtime, data }: SealDeps): OverlayGap | undefined {
  return runtime && data.findOverlayGap(grants, gaps.overlays);
}

function listPresent(values: (string | false | undefined)[]): string[] {
  return values.flatMap((value) => value || []);
}
