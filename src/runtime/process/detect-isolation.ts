// Whether an isolation works depends on the kernel, the file system and whatever confines the agent. So each is tried.

import { mkdirSync } from 'node:fs';
import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { errorMessage, hasCode, UserError } from '../../errors/errors.js';
import { isResourceExhausted } from '../../errors/exhaustion.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { nativeProgram } from '../../host/package.js';
import { sleep } from '../../time/timers.js';
import type { ContainerConfig, SandboxConfig } from '../config.js';
import { ProcessContainer } from './container.js';
import { newId, type RuntimeDeps, undo } from './deps.js';
import { ISOLATIONS, type Isolation, type IsolationName, listIsolationForms } from './isolation.js';
import { ProcessSandbox } from './sandbox.js';

const PROOT_TIMEOUT_MS = 10_000;

/** Marks what a trial makes, so that the next agent can remove what a crash left of one. */
export const TRIAL_POD_PREFIX = 'isolation-trial-';

/** A keeper that was killed looks like one that a seccomp filter ends, but only the second happens every time. */
const TRIES_IF_UNEXPLAINED = 3;
const PAUSE_MS = 100;
const SAVED_FILE = 'isolation.json';

const SANDBOX: Omit<SandboxConfig, 'pod'> = {
  attempt: 0,
  hostname: 'trial',
  logDirectory: '',
  portMappings: [],
  labels: {},
  annotations: {},
  namespaces: { network: 'node', ipc: 'pod', pid: 'container' },
  sysctls: {},
  privileged: false,
};

export type DetectionDeps = Pick<RuntimeDeps, 'folder' | 'root' | 'spawner' | 'cgroups' | 'logRotation'>;

/**
 * Takes the best isolation that works, or fails with the reason against each.
 * A shortage never leads to a weaker one. Instead the last choice stands, so that an agent on a full disk still finds
 * its pods and can free some; with no last choice, the shortage is thrown.
 */
export async function detectIsolation(parts: DetectionDeps, wanted: IsolationName | 'auto'): Promise<Isolation> {
  const names = wanted === 'auto' ? ISOLATIONS : [wanted];
  try {
    const isolation = await findWorkingIsolation(parts, names);
    saveIsolation(parts.folder, isolation);
    return isolation;
  } catch (error) {
    const earlier = isResourceExhausted(error) && findSavedIsolation(parts.folder, names);
    if (earlier) return earlier;
    throw error;
  }
}

async function findWorkingIsolation(parts: DetectionDeps, names: readonly IsolationName[]): Promise<Isolation> {
  const reasons: string[] = [];
  for (const name of names) {
    const outcome = await tryIsolation(parts, name);
    if (typeof outcome !== 'string') return outcome;
    reasons.push(`${name}: ${outcome}`);
  }
  throw new UserError(
    `No container can be isolated on this machine (${reasons.join('; ')}). ` +
      'Run the agent as root, allow unprivileged user namespaces, or install proot; `agent doctor` says more.',
  );
}

/** The best form of one isolation that works, or why the last of them does not. Throws if a shortage keeps it from knowing. */
export async function tryIsolation(parts: DetectionDeps, name: IsolationName): Promise<Isolation | string> {
  const forms = listIsolationForms(name);
  if (typeof forms === 'string') return forms;
  let reason = '';
  for (const isolation of forms) {
    try {
      await repeatTrial({ ...parts, isolation, layers: emptyImage(parts.folder), changed() {} });
      return isolation;
    } catch (cause) {
      reason = errorMessage(cause);
      if (isResourceExhausted(cause)) {
        throw new UserError(`cannot try the ${name} isolation: ${reason}; free that resource, or raise its limit`, {
          cause,
        });
      }
    }
  }
  return reason;
}

async function repeatTrial(deps: RuntimeDeps): Promise<void> {
  for (let tries = 1; ; tries++) {
    try {
      return await runTrial(deps);
    } catch (error) {
      if (tries === TRIES_IF_UNEXPLAINED || !hasCode(error, 'Unavailable')) throw error;
      await sleep(PAUSE_MS);
    }
  }
}

async function runTrial(deps: RuntimeDeps): Promise<void> {
  const sandbox = await ProcessSandbox.run(deps, {
    ...SANDBOX,
    pod: { name: 'trial', namespace: '', uid: TRIAL_POD_PREFIX + newId() },
  });
  let container: ProcessContainer | undefined;
  try {
    container = await ProcessContainer.create(deps, sandbox, trialContainer());
    if (container.pendingFailure) throw new Error(container.pendingFailure);
    // Namespaces have proved themselves once the root is built. proot proves nothing until it has run a program.
    if (deps.isolation.name === 'proot') await runToSuccess(container);
  } finally {
    await undo(async () => {
      await container?.remove();
      await sandbox.remove();
    });
  }
}

async function runToSuccess(container: ProcessContainer): Promise<void> {
  await container.start();
  await container.untilExited(PROOT_TIMEOUT_MS);
  const { state } = container;
  if (state.is !== 'exited') throw new Error('the test container did not exit');
  if (state.exitCode !== 0) throw new Error(`the test container exited with code ${state.exitCode}`);
}

function emptyImage(runtimeFolder: string): RuntimeDeps['layers'] {
  const layer = join(runtimeFolder, 'empty-layer');
  mkdirSync(layer, { recursive: true });
  const image = { id: 'trial', tags: [], digests: [], sizeBytes: 0, config: {}, pinned: true };
  return {
    lease: () => Promise.resolve({ image, layers: [layer] }),
    release: () => Promise.resolve(),
    copyTo: (_, target) => mkdir(target),
  };
}

function trialContainer(): ContainerConfig {
  return {
    name: 'trial',
    attempt: 0,
    image: 'trial',
    imageName: 'trial',
    command: ['/keeper', 'succeed'],
    args: [],
    workingDir: '',
    env: [],
    mounts: [{ hostPath: nativeProgram('keeper'), containerPath: '/keeper', readOnly: true }],
    devices: [],
    labels: {},
    annotations: {},
    logPath: '',
    stdin: false,
    stdinOnce: false,
    tty: false,
    pidNamespace: 'container',
    resources: {},
    security: {
      privileged: false,
      supplementalGroups: [],
      capabilities: { add: [], drop: [] },
      noNewPrivileges: false,
      readOnlyRoot: false,
      seccomp: 'unconfined',
      maskedPaths: [],
      readOnlyPaths: ['/proc/sys'],
    },
  };
}

/** Records the isolation that last worked in a runtime's folder. */
function saveIsolation(folder: string, isolation: Isolation): void {
  try {
    if (readIfPresent(join(folder, SAVED_FILE)) !== serializeChoice(isolation))
      publishFile(join(folder, SAVED_FILE), serializeChoice(isolation));
  } catch (error) {
    if (!isResourceExhausted(error)) throw error;
  }
}

/** Undefined unless it is still a form of one of `names`, for this user. */
function findSavedIsolation(folder: string, names: readonly IsolationName[]): Isolation | undefined {
  const stored = readIfPresent(join(folder, SAVED_FILE));
  return names
    .flatMap<Isolation | string>(listIsolationForms)
    .find((form): form is Isolation => typeof form !== 'string' && serializeChoice(form) === stored);
}

function serializeChoice(isolation: Isolation): string {
  return JSON.stringify({ version: 1, isolation });
}
