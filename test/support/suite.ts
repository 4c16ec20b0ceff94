import { existsSync } from 'node:fs';
import test, { type TestFn } from 'ava';
import { readIfPresent } from '../../src/host/files.js';
import { findProgram } from './programs.js';
import { cniPlugins, isSandboxed } from './sandbox.js';

export { cniPlugins, isSandboxed, nodeIp } from './sandbox.js';

/** What `startControlPlane` runs. */
export const controlPlane = ['etcd', 'kube-apiserver', 'openssl'];

/** Set by `npm run test:unit`, which leaves out the tests that need one of these. */
const isUnitRun = Boolean(process.env.SKIFF_TEST_UNIT);
const ROOT_AND_SERVERS = ['root', 'memory limits', 'cni', 'etcd', 'kube-apiserver', 'containerd', 'docker-registry'];

/**
 * ava's `test`, for tests that need `root`, `cni`, `memory limits` or programs by name. If something is missing they
 * are skipped with the reason, and their hooks do not run; in CI they fail. So set up in `test.before`.
 *
 *     const test = suite('root', ...controlPlane);
 */
export function suite<Context = unknown>(...needs: string[]): TestFn<Context> {
  const missing = needs.filter((need) => !isMet(need));
  if (missing.length === 0) return test as TestFn<Context>;
  const reason = `needs ${missing.join(', ')}`;
  if (process.env.CI && !isUnitRun) throw new Error(`this suite ${reason}; see docs/testing.md`);
  const skipping = (isHook: boolean): unknown =>
    new Proxy(() => {}, {
      get: (_, modifier: string) => {
        if (modifier === 'macro') return test.macro;
        return skipping(isHook || /^(before|after)/.test(modifier));
      },
      apply: (_, __, [title]) => isHook || test.skip(`${title} (${reason})`, () => {}),
    });
  return skipping(false) as TestFn<Context>;
}

function isMet(need: string): boolean {
  if (isUnitRun && ROOT_AND_SERVERS.includes(need)) return false;
  if (need === 'root') return isSandboxed;
  if (need === 'memory limits') return isSandboxed && canLimitMemory();
  if (need === 'cni') return existsSync(cniPlugins);
  return findProgram(need) !== undefined;
}

function canLimitMemory(): boolean {
  return (
    existsSync('/sys/fs/cgroup/memory') ||
    /\bmemory\b/.test(readIfPresent('/sys/fs/cgroup/cgroup.subtree_control') ?? '')
  );
}
