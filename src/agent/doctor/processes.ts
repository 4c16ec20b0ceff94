import { mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import type { Config } from '../../config/config.js';
import { errorMessage } from '../../errors/errors.js';
import { ownCgroup } from '../../host/cgroups.js';
import { createLayout, type Layout } from '../../host/layout.js';
import { removeTree } from '../../host/mounts.js';
import type { CgroupTree } from '../../runtime/process/cgroups.js';
import { tryIsolation } from '../../runtime/process/detect-isolation.js';
import {
  findGaps,
  ISOLATIONS,
  type Isolation,
  type IsolationName,
  listLimitations,
} from '../../runtime/process/isolation.js';
import { assembleParts, cgroupLimitation, releaseParts } from '../../runtime/process/open.js';
import type { Finding } from './finding.js';
import { examineSeal } from './seal.js';

const REMEDIES: Record<IsolationName, string> = {
  namespaces:
    'Run the agent as root; in a container, that takes CAP_SYS_ADMIN and a seccomp profile that allows mounts.',
  userns:
    'Allow unprivileged user namespaces: the sysctls user.max_user_namespaces, kernel.unprivileged_userns_clone and ' +
    "kernel.apparmor_restrict_unprivileged_userns, and a container's seccomp profile, can each forbid them.",
  proot: 'Install proot, and allow ptrace (kernel.yama.ptrace_scope at most 1).',
};

/** Tries every isolation for real, in a folder of its own on the root folder's file system, so an agent may be running. */
export async function examineProcessRuntime(
  config: Config,
  { state }: Layout,
): Promise<{ isolation?: IsolationName; findings: Finding[] }> {
  const scratch = mkdtempSync(join(state, 'doctor-'));
  try {
    const logRotation = { maxBytes: 0, maxFiles: 1 };
    const parts = assembleParts({
      layout: createLayout(scratch),
      cgroupParent: config.runtime.cgroupParent,
      logRotation,
    });
    const outcomes = new Map<IsolationName, Isolation | string>();
    for (const name of ISOLATIONS) outcomes.set(name, await tryIsolation(parts, name).catch(errorMessage));
    await releaseParts(parts);

    const wanted = config.runtime.isolation;
    const isolation = ISOLATIONS.find(
      (name) => [name, 'auto'].includes(wanted) && typeof outcomes.get(name) === 'object',
    );
    const findings = [...outcomes].flatMap(([name, outcome]) => examineIsolation(name, outcome, isolation));
    const taken = isolation && outcomes.get(isolation);
    const seal = typeof taken === 'object' ? examineSeal(await findGaps(taken)) : [];
    return { isolation, findings: [...findings, examineCgroups(parts.cgroups), ...seal] };
  } finally {
    await removeTree(scratch);
  }
}

function examineIsolation(
  name: IsolationName,
  outcome: Isolation | string,
  taken: IsolationName | undefined,
): Finding[] {
  const subject = `${name} isolation`;
  if (typeof outcome === 'string') {
    const isWorse = taken !== undefined && ISOLATIONS.indexOf(name) > ISOLATIONS.indexOf(taken);
    if (isWorse) return [{ subject, verdict: 'ok', detail: `is not needed, and would not work: ${outcome}` }];
    return [
      { subject, verdict: taken ? 'limited' : 'failed', detail: `does not work: ${outcome}`, remedy: REMEDIES[name] },
    ];
  }
  if (name !== taken) return [{ subject, verdict: 'ok', detail: 'works too' }];
  const lacks = listLimitations(outcome).map(
    ({ lack, remedy }): Finding => ({ subject, verdict: 'limited', detail: lack, remedy }),
  );
  return [{ subject, verdict: 'ok', detail: 'works, and is used for pods' }, ...lacks];
}

function examineCgroups(tree: CgroupTree | undefined): Finding {
  const version = (tree?.pods ?? ownCgroup())?.version;
  const subject = version ? `cgroup v${version}` : 'cgroups';
  const limitation = cgroupLimitation(tree);
  if (limitation) return { subject, verdict: 'limited', detail: limitation.lack, remedy: limitation.remedy };
  return { subject, verdict: 'ok', detail: 'memory, processor and PID limits are enforced' };
}
