import type { ExecutionContext } from 'ava';
import type { SandboxConfig } from '../../../src/runtime/config.js';
import type { LogRotation, Runtime } from '../../../src/runtime/contract.js';
import type { TestImage } from '../../support/images.js';
import type { TestPod } from './pod.js';

/** What every runtime under test must be opened with. */
export const LOG_ROTATION: LogRotation = { maxBytes: 64 * 1024, maxFiles: 3 };

/** A runtime under test. */
export interface Subject {
  /** Opens the runtime, or opens it anew over the same state after the last one has been closed. */
  open(): Promise<Runtime>;
  /** Puts images on the node, under these names. */
  load(images: Record<string, TestImage>): Promise<unknown>;
  close?(): Promise<unknown>;
}

/** All hold the files of `busyboxImage`. */
export const IMAGES = {
  busybox: 'localhost/busybox:1',
  /** With {@link IMAGE_CONFIG}. */
  configured: 'localhost/configured:1',
  /** Runs as `app`. */
  unprivileged: 'localhost/unprivileged:1',
  /** Runs as `app`, with a group that it does not define. */
  missingGroup: 'localhost/missing-group:1',
  /** Has `VOLUME`s. */
  volumes: 'localhost/volumes:1',
  /** For the rule that removes an image. */
  spare: 'localhost/spare:1',
};

export const IMAGE_CONFIG = {
  Entrypoint: ['echo', 'entry'],
  Cmd: ['default'],
  Env: ['PATH=/bin', 'KEPT=image', 'REPLACED=image'],
  WorkingDir: '/etc',
  StopSignal: 'SIGUSR1',
};

/**
 * What a runtime may be unable to do, and the words by which one of its `limitations` says so.
 * There is no other way out of a rule.
 */
export const ABILITIES = {
  cgroups: /^No memory.* limits/,
  users: /have one owner/,
  groups: /no supplementary groups/,
  capabilities: /no barrier/,
  seccomp: /no barrier/,
  maskedPaths: /no barrier/,
  readOnly: /can write to read-only/,
  pidNamespaces: /the node's processes/,
  hostname: /share .*host name/,
  stopSignal: /stop signal/i,
  strictGroups: /Strict/,
};

export interface Bench {
  runtime: Runtime;
  /** Runs a sandbox that is removed after the test. */
  pod: (changes?: Partial<SandboxConfig>) => Promise<TestPod>;
}

export interface Rule {
  title: string;
  needs: (keyof typeof ABILITIES | 'podNetworks')[];
  check: (t: ExecutionContext, bench: Bench) => Promise<void>;
}

export function rule(title: string, check: Rule['check'], ...needs: Rule['needs']): Rule {
  return { title, needs, check };
}
