import { appendFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { sameContent } from '../kube/compare.js';
import type { Container } from '../kube/types.js';
import type { Decision, PodHandle, StartRequest } from '../pod-api/hooks.js';
import { type Admission, admit, checkDataGrants, checkTakeover } from './admission.js';
import { type Approval, hasExpired, pickGrants, type Right } from './approval/approval.js';
import { formatApproveCommand, type Selection } from './approval/decision.js';
import type { ObjectSnapshot } from './approval/objects.js';
import { type Reading, readRequest } from './approval/request.js';
import { ANY_APP } from './approval/store.js';
import type { SealDeps } from './deps.js';
import { listPrivateFolders } from './layout.js';
import { createEntry, type PodEntry } from './pod-index.js';

export const AWAITING_APPROVAL = 'AwaitingApproval';

const STATE_KEY = 'seal';
/** In `#waits`, the key of the pod itself. An ephemeral container's is its name. */
const WHOLE_POD = '';

/** Judges one pod at each start, and holds what it was last allowed. */
export class PodApproval {
  readonly #pod: PodHandle;
  readonly #deps: SealDeps;
  /** The fingerprint that each wait is for. */
  readonly #waits = new Map<string, string>();
  #snapshot: ObjectSnapshot | undefined;
  /** What allowed the last start. */
  #last: { approval: Approval; subject: string } | undefined;
  #isReleased = false;

  constructor(pod: PodHandle, deps: SealDeps) {
    this.#pod = pod;
    this.#deps = deps;
  }

  /** Undefined until it is approved, also for a pod that was running when the node was sealed. */
  get admission(): Admission | undefined {
    return this.#pod.loadState(STATE_KEY) as Admission | undefined;
  }

  get snapshot(): ObjectSnapshot | undefined {
    return this.#snapshot;
  }

  get isWaiting(): boolean {
    return this.#waits.size > 0;
  }

  /** Whether its approval gives that right now. A right ends with the approval, though the pod may run on. */
  hasRight(right: Right): boolean {
    const { admission } = this;
    return (
      admission !== undefined &&
      findValidApproval(this.#deps, admission.approval.name, admission.fingerprint)?.allow.includes(right) === true
    );
  }

  async decide(start: StartRequest): Promise<Decision> {
    const subject = start.pod.spec.ephemeralContainers?.[0]?.name ?? WHOLE_POD;
    // These two stages use what an earlier one has pinned, so it is enough that its approval stands.
    if ((start.stage === 'sandbox' || start.stage === 'final') && this.#stillAllows(subject)) return { is: 'allow' };
    if (start.stage === 'final') {
      this.#pod.retry();
      return { is: 'wait', reason: AWAITING_APPROVAL, message: 'its approval changed as it was starting' };
    }
    const { approvals, conventions, layout } = this.#deps;
    const isolation = await this.#deps.getIsolation();
    const reading = await readRequest(start.pod, {
      objects: start.objects,
      resolveImage: (container) => this.#resolveImage(container, start),
      conventions,
      limits: { gaps: isolation.gaps, privateFolders: listPrivateFolders(layout) },
    });
    const selection = await approvals.select(reading.request, (approval) => [
      ...checkDataGrants(approval, isolation, this.#deps),
      ...checkTakeover(approval, this.admission),
    ]);
    if (!selection.approval) return this.#wait(subject, reading, selection);

    const before = this.admission;
    const { approval } = selection;
    // An ephemeral container joins the pod as it is, so its own approval changes no grant.
    const after =
      before && subject !== WHOLE_POD
        ? { ...before, metadata: reading.metadata, objects: { ...before.objects, ...reading.snapshot.listDigests() } }
        : admit(reading, approval, before, isolation, this.#deps);
    if (JSON.stringify(before) !== JSON.stringify(after)) this.#pod.saveState(STATE_KEY, after);
    this.#snapshot = reading.snapshot;
    this.#last = { approval, subject };
    if (this.#waits.delete(subject) || !before) this.#endWait();
    if (before?.approval.name !== approval.name || before.fingerprint !== after.fingerprint)
      this.#noteUse(reading, approval, subject);
    return {
      is: 'allow',
      inputsChanged: !sameContent([before?.objects, before?.metadata], [after.objects, after.metadata]),
    };
  }

  /** Returns whether the pod's peers have changed. Those take effect at once; grants of data do at its next start. */
  takeChanges(fingerprints: Set<string>): boolean {
    if ([...this.#waits.values()].some((each) => fingerprints.has(each) || fingerprints.has(ANY_APP)))
      this.#pod.retry();
    const { admission } = this;
    const current = admission && findValidApproval(this.#deps, admission.approval.name, admission.fingerprint);
    if (!admission || !current || this.#isReleased) return false;
    const { peers, reach } = pickGrants(current);
    if (sameContent([peers, reach], [admission.grants.peers, admission.grants.reach])) return false;
    const approval = { name: current.name, digest: current.digest };
    this.#pod.saveState(STATE_KEY, { ...admission, approval, grants: { ...admission.grants, peers, reach } });
    return true;
  }

  /** The pod will start nothing more. */
  release(): void {
    this.#isReleased = true;
    this.#waits.clear();
    this.#endWait();
  }

  #stillAllows(subject: string): boolean {
    const last = this.#last;
    return (
      last?.subject === subject &&
      this.#deps.approvals.isCurrent(last.approval) &&
      !hasExpired(last.approval, Date.now())
    );
  }

  /** A container that is not the one starting keeps the image that it was approved with. */
  async #resolveImage(container: Container, start: StartRequest): Promise<string> {
    const pinned =
      start.stage === 'admission' || container.name === start.container?.name ? undefined : this.admission?.images;
    const image = pinned && Object.hasOwn(pinned, container.name) ? pinned[container.name] : undefined;
    return image && image.name === container.image ? image.id : start.resolveImage(container);
  }

  #wait(subject: string, { request }: Reading, selection: Exclude<Selection, { approval: Approval }>): Decision {
    const { nearest, shortfalls } = selection;
    const { waiting } = this.#deps;
    const { metadata } = this.#pod.getPod();
    const entry: PodEntry = { ...createEntry(metadata, request), approval: nearest?.name, shortfalls };
    waiting.write({ ...entry, since: waiting.read(metadata)?.since ?? entry.since });
    this.#waits.set(subject, request.fingerprint);
    // The control plane reads this. It may learn what its own pod asks for, but no approval's name, schema or expiry.
    const causes = new Set(shortfalls.flatMap(({ flag, cause }) => (flag ? cause : [])));
    const state = nearest ? 'its approval does not cover this pod' : "the node's owner has not approved this app";
    const detail = causes.size > 0 ? ` (${[...causes].join('; ')})` : '';
    const message = `${state}${detail}; on the node, run: ${formatApproveCommand(metadata.name, shortfalls)}`;
    return { is: 'wait', reason: AWAITING_APPROVAL, message };
  }

  /** The one entry may be that of the wait that has ended, so any other wait writes its own again. */
  #endWait(): void {
    this.#deps.waiting.remove(this.#pod.getPod().metadata);
    if (this.isWaiting) this.#pod.retry();
  }

  #noteUse({ request }: Reading, { name }: Approval, subject: string): void {
    const { admitted, paths, log } = this.#deps;
    try {
      appendFileSync(join(paths.uses, name), '.');
      if (subject === WHOLE_POD)
        admitted.write({ ...createEntry(this.#pod.getPod().metadata, request), approval: name });
    } catch (error) {
      log.warn(`cannot record the use of approval ${name}: ${errorMessage(error)}`);
    }
  }
}

/** The approval of that name, if it is in force and still is for that app. */
export function findValidApproval({ approvals }: SealDeps, name: string, fingerprint: string): Approval | undefined {
  const approval = approvals.get(name);
  const isForApp = approval?.images !== undefined || approval?.fingerprint === fingerprint;
  return approval && isForApp && !hasExpired(approval, Date.now()) ? approval : undefined;
}
