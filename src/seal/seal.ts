// The seal: only approved code runs, on granted data, with granted peers, and leaves a receipt. See docs/sealed.md.

import { existsSync, mkdirSync, rmSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { errorMessage } from '../errors/errors.js';
import { listIfPresent, publishFile, readIfPresent } from '../host/files.js';
import { removeTree } from '../host/mounts.js';
import type { NodeHooks, PodHandle, PodHooks, PodUse } from '../pod-api/hooks.js';
import { PodAccessError } from '../pod-api/runner.js';
import { isOwnersSource } from '../pod-api/source.js';
import { listLogFolders } from '../pods/logs/folders.js';
import { sleep } from '../time/timers.js';
import type { Right } from './approval/approval.js';
import { ApprovalStore } from './approval/store.js';
import { DataFolder } from './data/data-folder.js';
import type { Isolation, SealDeps, SealSettings } from './deps.js';
import { locateSeal } from './layout.js';
import { RelayClient } from './network/client.js';
import { findValidApproval } from './pod-approval.js';
import { SealedPodIndex } from './pod-index.js';
import { describeUnsealedRun } from './pod-results.js';
import type { CertificateAuthority } from './receipts/keys.js';
import { locateReceipts } from './receipts/layout.js';
import { ReceiptLog } from './receipts/log.js';
import { ReceiptQueue } from './receipts/queue.js';
import { RunRecorder, type SealFacts } from './receipts/recorder.js';
import { SealedPod } from './sealed-pod.js';

export interface SealOptions extends SealSettings {
  dataDir: string;
  nodeName: string;
  /** Certifies the key that signs receipts. */
  authority?: CertificateAuthority;
  /** For this long, a pod may replace what an earlier one of its name published. */
  logRetentionMs: number;
}

export interface SealSummary {
  waitingPods: number;
  approvals: number;
  damagedApprovals: string[];
  pendingReceipts: number;
}

const RIGHT_FOR: Record<PodUse, Right> = { logs: 'messages', exec: 'exec' };
const REVOKED = { reason: 'ApprovalRevoked', message: "The node's owner revoked the pod's approval." };
/** The first comes soon, since pods may have been deleted while no agent ran. */
const SWEEP_MS = { first: 30_000, later: 600_000 };
const CLOSING_MS = 5000;
const FORWARDED: Isolation = {
  runtime: 'kubernetes',
  gaps: { confinement: 'pods run in another cluster', network: 'pods run in another cluster' },
};

export class Seal implements NodeHooks {
  readonly #options: SealOptions;
  readonly #deps: SealDeps;
  readonly #receiptLog: ReceiptLog;
  readonly #pods = new Map<string, { pod: SealedPod; handle: PodHandle }>();
  #isolation: Isolation | undefined;
  #onReceipt: (() => void) | undefined;

  constructor(options: SealOptions) {
    const { layout, dataDir, nodeName, authority, log } = options;
    const paths = locateSeal(layout);
    const { approvals, dataDirFile, relay, ...folders } = paths;
    for (const folder of Object.values(folders)) mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const folder of [approvals, dataDir]) mkdirSync(folder, { recursive: true });
    if (readIfPresent(dataDirFile) !== dataDir) publishFile(dataDirFile, dataDir, { durable: true });
    const receiptPaths = locateReceipts(layout.state);
    this.#options = options;
    this.#receiptLog = new ReceiptLog(receiptPaths, {
      nodeName,
      authority: () => authority,
      warn: (message) => log.warn(message),
    });
    this.#deps = {
      ...options,
      paths,
      approvals: new ApprovalStore(approvals, log, (fingerprints) => this.#takeChanges(fingerprints)),
      data: new DataFolder(dataDir, paths.staging, nodeName),
      relay: new RelayClient({ folder: relay, log }),
      receipts: new ReceiptQueue(receiptPaths, this.#receiptLog, log, () => this.#onReceipt?.()),
      waiting: new SealedPodIndex(paths.waiting),
      admitted: new SealedPodIndex(paths.admitted),
      getIsolation: () => this.#getIsolation(),
    };
  }

  /** Call it before any pod is attached. */
  async open(): Promise<void> {
    const { approvals, relay, log } = this.#deps;
    await approvals.scan();
    // Pods run though the disk is full, and these two are tried again when they are needed.
    await this.#receiptLog
      .open()
      .catch((error: unknown) => log.warn(`cannot open the receipts yet: ${errorMessage(error)}`));
    if (relay.list().length > 0) await relay.start().catch((error: unknown) => log.warn(errorMessage(error)));
  }

  /** Follows the approvals, and removes what is left of old pods, until `signal` aborts. */
  async run(signal: AbortSignal): Promise<void> {
    const following = this.#deps.approvals.follow(signal);
    for (await sleep(SWEEP_MS.first, signal); !signal.aborted; await sleep(SWEEP_MS.later, signal)) await this.sweep();
    await following;
  }

  async close(): Promise<void> {
    await this.#deps.receipts.close(CLOSING_MS);
    await Promise.all([this.#receiptLog.close(), this.#deps.relay.close()]);
  }

  attach(handle: PodHandle): PodHooks {
    if (isOwnersSource(handle.source)) return this.#recordOnly(handle);
    const { uid } = handle.getPod().metadata;
    const pod: SealedPod = new SealedPod(
      handle,
      this.#deps,
      () => this.#pods.get(uid)?.pod === pod && this.#pods.delete(uid),
    );
    this.#pods.set(uid, { pod, handle });
    // The owner may have changed its approval while no agent ran. The worker is whole by the next turn.
    if (pod.approval.admission) setImmediate(() => this.#update(uid, new Set()));
    return pod;
  }

  checkAccess(podUid: string, use: PodUse): void {
    const right = RIGHT_FOR[use];
    if (this.#pods.get(podUid)?.pod.approval.hasRight(right) ?? this.#hadRight(podUid, right)) return;
    const remedy = `its owner can grant that with "agent approve POD --allow ${right}"`;
    throw new PodAccessError(
      'Forbidden',
      `this node is sealed, and does not share that pod's ${use === 'logs' ? 'output' : 'processes or ports'}; ${remedy}`,
    );
  }

  /** Brings what `agent why` reads of a running pod up to date. */
  async refresh(podUid: string): Promise<void> {
    await this.#pods.get(podUid)?.pod.results.readUsage();
  }

  summarize(): SealSummary {
    const { approvals, receipts } = this.#deps;
    return {
      waitingPods: [...this.#pods.values()].filter(({ pod }) => pod.approval.isWaiting).length,
      approvals: approvals.size,
      damagedApprovals: approvals.faults,
      pendingReceipts: receipts.size,
    };
  }

  /** The newest receipt, as `NUMBER@sha256:DIGEST`. */
  get head(): string | undefined {
    return this.#receiptLog.head;
  }

  /** Replaces the earlier listener. */
  onReceipt(listener: () => void): void {
    this.#onReceipt = listener;
  }

  /** Removes what belongs to pods that are gone: at once if it is of no more use, else once their logs have gone. */
  async sweep(): Promise<void> {
    const { layout, paths, data, relay, waiting, admitted, log } = this.#deps;
    const isPresent = (uid: string): boolean => this.#pods.has(uid) || existsSync(join(layout.pods, uid));
    try {
      for (const key of waiting.listKeys()) if (!isPresent(key.uid)) waiting.remove(key);
      for (const uid of listIfPresent(paths.stops)) if (!isPresent(uid)) rmSync(join(paths.stops, uid));
      for (const uid of relay.list()) if (!isPresent(uid)) await relay.detach(uid);
      const logged = new Set(listLogFolders(layout.podLogs).map(({ uid }) => uid));
      const isKept = (uid: string): boolean => logged.has(uid) || isPresent(uid);
      for (const key of admitted.listKeys()) if (!isKept(key.uid)) admitted.remove(key);
      for (const root of data.listStagingRoots())
        for (const uid of existsSync(root) ? listIfPresent(root) : [])
          if (!isKept(uid)) await removeTree(join(root, uid));
      for (const file of listIfPresent(paths.published).map((name) => join(paths.published, name)))
        if (Date.now() - statSync(file).mtimeMs > this.#options.logRetentionMs) rmSync(file);
    } catch (error) {
      log.warn(`cannot remove what old pods left: ${errorMessage(error)}`);
    }
  }

  /** A pod that the owner started needs no approval, and still gets its receipts. */
  #recordOnly(handle: PodHandle): PodHooks {
    const recorder = new RunRecorder(handle, this.#deps.receipts, this.#deps.layout);
    const gatherFacts = async (): Promise<SealFacts> =>
      describeUnsealedRun(await this.#getIsolation(), "the node's owner started it");
    return {
      beforeRestart: (container, run) => recorder.recordRestart(container, run, gatherFacts),
      beforeFinalStatus: async (outcome) => recorder.recordEnd(outcome, await gatherFacts()),
    };
  }

  #hadRight(podUid: string, right: Right): boolean {
    const { admitted } = this.#deps;
    const key = admitted.listKeys().find(({ uid }) => uid === podUid);
    const entry = key && admitted.read(key);
    return (
      !!entry?.approval &&
      findValidApproval(this.#deps, entry.approval, entry.request.fingerprint)?.allow.includes(right) === true
    );
  }

  #takeChanges(fingerprints: Set<string>): void {
    for (const uid of this.#pods.keys()) this.#update(uid, fingerprints);
  }

  #update(uid: string, fingerprints: Set<string>): void {
    const { paths, log } = this.#deps;
    const { pod, handle } = this.#pods.get(uid) ?? {};
    if (pod?.approval.admission && existsSync(join(paths.stops, uid))) handle?.stop(REVOKED);
    if (pod?.approval.takeChanges(fingerprints))
      pod
        .serveNetwork()
        .catch((error: unknown) => log.warn(`pod ${uid} keeps its earlier peers: ${errorMessage(error)}`));
  }

  async #getIsolation(): Promise<Isolation> {
    const { runtime } = this.#options;
    if (!runtime) return FORWARDED;
    if (this.#isolation) return this.#isolation;
    const { isolation, gaps = {} } = await runtime.info();
    return (this.#isolation = { runtime: runtime.name, name: isolation, gaps });
  }
}
