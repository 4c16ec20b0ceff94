import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { isPlainName } from '../../admission/names.js';
import { errorMessage } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { checkFileSystem } from '../../host/mounts.js';
import { isMounted } from '../../node-plugins/folders.js';
import type { PodFacts } from '../../pod-api/downward.js';
import { LongCall, type OnStep } from '../../time/long-call.js';
import { describeMountFailure } from './projected.js';
import type { ReadyVolume, VolumeSources } from './volume.js';

export interface Mounter {
  /** Names the volume's folder. */
  folderName: string;
  target: string;
  readOnly: boolean;
  /** Can be repeated. Resolves with whether it should be, from time to time. */
  mount(facts: PodFacts, call: { onStep: OnStep; signal: AbortSignal; isRenewal: boolean }): Promise<boolean>;
}

/** About as often as kubelet republishes. */
const RENEW_MS = 60_000;
const RETRY_MS = 10_000;

/** A volume that something outside the agent mounts and serves, and that may therefore hang, or vanish. */
export class MountedVolume {
  readonly #name: string;
  readonly #mounter: Mounter;
  readonly #sources: VolumeSources;
  /** Says that the last mount was completed, and whether it must be renewed. */
  readonly #doneMark: string;
  readonly #mounting = new LongCall<boolean>();
  readonly #checking = new LongCall<void>();
  /** Undefined until it is ready. A driver may also publish a plain folder, or a link. */
  #kind: 'mount' | 'other' | undefined;
  #renewAt: number | undefined;
  #reportedFault: string | undefined;

  constructor(name: string, mounter: Mounter, sources: VolumeSources) {
    if (!isPlainName(mounter.folderName))
      throw new Error(`${JSON.stringify(mounter.folderName)} is not a volume's name`);
    this.#name = name;
    this.#mounter = mounter;
    this.#sources = sources;
    this.#doneMark = join(sources.folder, `.${name}.mounted`);
  }

  readonly setUp = async (facts: PodFacts, signal: AbortSignal): Promise<ReadyVolume> => {
    if (!this.#kind) this.#adopt();
    if (!this.#kind) await this.#mount(facts, signal, false);
    else if (this.#renewAt !== undefined && this.#renewAt <= Date.now()) await this.#renew(facts, signal);
    const { target: hostPath, readOnly } = this.#mounter;
    return { hostPath, readOnly, renewAt: this.#renewAt, prepare: () => this.#check(facts, signal) };
  };

  /** What an earlier agent has mounted needs neither the driver nor the API server. */
  #adopt(): void {
    const mark = readIfPresent(this.#doneMark);
    if (mark === undefined || !isMounted(this.#mounter.target)) return;
    this.#kind = 'mount';
    this.#renewAt = mark === 'renews' ? Date.now() + RETRY_MS : undefined;
  }

  async #mount(facts: PodFacts, signal: AbortSignal, isRenewal: boolean): Promise<void> {
    if (!isRenewal) rmSync(this.#doneMark, { force: true });
    const renews = await this.#mounting.join((onStep) => this.#mounter.mount(facts, { onStep, signal, isRenewal }));
    signal.throwIfAborted();
    mkdirSync(this.#sources.folder, { recursive: true, mode: 0o700 });
    publishFile(this.#doneMark, renews ? 'renews' : '');
    this.#kind = isMounted(this.#mounter.target) ? 'mount' : 'other';
    this.#renewAt = renews ? Date.now() + RENEW_MS : undefined;
  }

  /** A renewal that fails leaves the volume as it is, and containers still start. */
  async #renew(facts: PodFacts, signal: AbortSignal): Promise<void> {
    try {
      await this.#mount(facts, signal, true);
      this.#reportedFault = undefined;
    } catch (error) {
      const message = describeMountFailure(this.#name, error);
      if (message !== this.#reportedFault) this.#sources.record({ type: 'Warning', reason: 'FailedMount', message });
      this.#reportedFault = message;
      this.#renewAt = Date.now() + RETRY_MS;
    }
  }

  /**
   * Without its mount, a container would write to the node's disk. And the agent is about to look into the volume with
   * calls that would stop it whole if they hung.
   */
  async #check(facts: PodFacts, signal: AbortSignal): Promise<void> {
    const { target } = this.#mounter;
    try {
      if (this.#kind === 'mount' && !isMounted(target)) this.#kind = undefined;
      if (!this.#kind) await this.#mount(facts, signal, false);
      await this.#checking.join((onStep) => {
        onStep('its file system to answer');
        return checkFileSystem(target, signal);
      });
    } catch (cause) {
      throw new Error(`volume "${this.#name}" cannot be used: ${errorMessage(cause)}`, { cause });
    }
  }
}
