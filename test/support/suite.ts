import { existsSync } from 'node:fs';
import { join } from 'node:path';
import test, { type TestFn } from 'ava';
import { readIfPresent } from '../../src/host/files.js';
import { findProgram } from './programs.js';

/** True inside the private namespaces of `npm test`, where a test may mount, and make cgroups and networks. */
export const isSandboxed = Boolean(process.env.SKIFF_TEST_SANDBOX);

/** The address of the sandbox's `eth0`, which leads nowhere; loopback outside the sandbox. */
export const nodeIp = isSandboxed ? '192.0.2.1' : '127.0.0.1';

export const cniPlugins = join(process.env.SKIFF_TEST_TOOLS ?? '/usr/lib', 'cni');

/** What `startControlPlane` runs. */
export const controlPlane = ['etcd', 'kube-apiserver', 'openssl'];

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
  if (process.env.CI) throw new Error(`this suite ${reason}; see docs/testing.md`);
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
