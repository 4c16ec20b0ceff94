import { release } from 'node:os';
import type { Config } from '../../config/config.js';
import { refuseKusciaContainerd } from '../../config/kuscia/containerd.js';
import { errorMessage } from '../../errors/errors.js';
import { createLayout } from '../../host/layout.js';
import { prepareRoot } from '../root.js';
import type { Finding } from './finding.js';
import { examineKernel, examineLimits, examineRootFolder } from './machine.js';
import { examineProcessRuntime } from './processes.js';
import { examineSeal } from './seal.js';

export interface Diagnosis {
  canRunPods: boolean;
  runtime: Config['runtime']['kind'];
  /** The one that the process runtime would take. */
  isolation?: string;
  findings: Finding[];
}

const CONTAINERD_PATIENCE_MS = 10_000;

/** What this machine allows an agent with this configuration, found out by trying. */
export async function diagnose(config: Config): Promise<Diagnosis> {
  const layout = createLayout(config.rootDir);
  const runtime = config.runtime.kind;
  const findings: Finding[] = [];
  let isolation: string | undefined;
  let subject = 'root folder';
  try {
    prepareRoot(layout);
    findings.push(examineRootFolder(layout.root), ...examineLimits());
    subject = `${runtime} runtime`;
    refuseKusciaContainerd(config);
    if (runtime === 'containerd') findings.push(...(await examineContainerd(config.runtime.containerd)));
    if (runtime === 'kubernetes') findings.push(...examineSeal({ confinement: 'pods run in another cluster' }));
    if (runtime === 'process') {
      findings.push(...examineKernel(release()));
      const examined = await examineProcessRuntime(config, layout);
      isolation = examined.isolation;
      findings.push(...examined.findings);
    }
  } catch (error) {
    findings.push({ subject, verdict: 'failed', detail: errorMessage(error) });
  }
  return { canRunPods: findings.every(({ verdict }) => verdict !== 'failed'), runtime, isolation, findings };
}

/** Only asks, and so disturbs no agent that is using it. */
async function examineContainerd(endpoint: string): Promise<Finding[]> {
  const [{ CriClient }, { readProfile }] = await Promise.all([
    import('../../runtime/cri/client.js'),
    import('../../runtime/containerd/profile.js'),
  ]);
  const client = new CriClient(endpoint);
  const { version, notReady, networkNotReady, limitations } = (
    await readProfile(client, CONTAINERD_PATIENCE_MS).finally(() => client.close())
  ).info;
  const subject = 'containerd';
  const findings: Finding[] = [
    { subject, verdict: notReady ? 'failed' : 'ok', detail: notReady ?? `version ${version} answers` },
  ];
  if (networkNotReady)
    findings.push({
      subject: 'pod network',
      verdict: 'limited',
      detail: networkNotReady,
      remedy: 'Give containerd a CNI configuration.',
    });
  for (const detail of limitations) findings.push({ subject, verdict: 'limited', detail });
  return [...findings, ...examineSeal({})];
}
