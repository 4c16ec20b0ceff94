// What the disk can tell of pods, with no agent to ask.

import { join } from 'node:path';
import { listIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import { allContainers } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import { findRetainedLog, getLogDirectory, type LogFolder, listLoggedContainers } from '../pods/logs/folders.js';
import { logTail } from '../pods/logs/read.js';
import { Checkpoint } from '../pods/worker/checkpoint.js';
import { generatePodStatus } from '../pods/worker/status.js';
import { SEE_LOGS } from './causes.js';
import { type Explanation, explain } from './explain.js';
import type { Finding } from './finding.js';
import { adviseOnExit, type Case, findSymptom } from './symptoms.js';

const OUTPUT = { lines: 5, bytes: 2048 };
/** A traceback can put the error far from the end. */
const SEARCHED = { lines: 50, bytes: 16_384 };

/** The pods as the last agent left them. What they were waiting for was only in its memory. */
export function readCheckpointedViews(layout: Layout): PodView[] {
  return listIfPresent(layout.pods).flatMap((uid) => {
    const record = Checkpoint.load(join(layout.pods, uid))?.record;
    if (!record) return [];
    const status = generatePodStatus({
      record,
      backoffs: new Map(),
      hasSandbox: true,
      isStopping: false,
      isReleased: true,
      nodeIp: '',
      runtimeName: 'stored',
      backoff: { initialMs: 0, maxMs: 0 },
      now: Date.now(),
    });
    const { pod, source, runs } = record;
    return [{ pod, source, runs, status, history: [], timeline: [], dropped: false }];
  });
}

/** Explains a pod, with the last output of each run that bears on it, and with what that output points to. */
export async function explainWithOutput(
  layout: Layout,
  view: PodView,
  inspectNetwork: Case['inspectNetwork'],
): Promise<Explanation> {
  const explanation = explain(view);
  const findings: Finding[] = [];
  for (const finding of explanation.findings) {
    const container = allContainers(view.pod.spec).find(({ name }) => name === finding.container);
    if (!container || finding.run === undefined) {
      findings.push(finding);
      continue;
    }
    const log = join(getLogDirectory(layout, view.pod), container.name, `${finding.run}.log`);
    const subject = { view, container, inspectNetwork, output: await readLastLines(log, SEARCHED) };
    findings.push(...(await refine(finding, subject, await readLastLines(log))));
  }
  return { ...explanation, findings };
}

async function refine(finding: Finding, subject: Case, output: string[]): Promise<Finding[]> {
  // A termination message may be the end of that same log.
  const tail = output.join('\n').trim();
  const evidence = finding.evidence.filter((line) => !tail || !line.endsWith(tail));
  const shown = { ...finding, evidence, ...(tail && { output }) };
  const isExit = finding.cause === 'exit-code';
  const symptom = isExit || /-probe$|^init-running$/.test(finding.cause) ? await findSymptom(subject) : undefined;
  if (!symptom) return [isExit ? { ...shown, advice: adviseOnExit(subject) } : shown];

  const signs = symptom.evidence.filter((line) => !isExit || !output.includes(line));
  if (isExit) return [{ ...shown, ...symptom, evidence: [finding.summary, ...signs, ...evidence] }];
  return [shown, { ...symptom, container: finding.container }];
}

/** For a pod of which nothing else is left. */
export async function explainFromLogs(folder: LogFolder): Promise<Explanation> {
  const { namespace, name, uid } = folder;
  const findings: Finding[] = [];
  for (const container of listLoggedContainers(folder)) {
    const log = findRetainedLog(folder, container);
    const output = log ? await readLastLines(log) : [];
    const summary = 'How the container ended is no longer known.';
    findings.push({ cause: 'unknown', container, summary, evidence: [], output, advice: SEE_LOGS });
  }
  const summary = `Pod ${namespace}/${name} is gone, and only its output is left.`;
  return {
    namespace,
    name,
    uid,
    phase: 'Unknown',
    ready: false,
    deleted: true,
    summary,
    findings,
    notes: [],
    timeline: [],
    events: [],
  };
}

async function readLastLines(log: string, limits = OUTPUT): Promise<string[]> {
  const text = (await logTail(log, limits)).trimEnd();
  return text ? text.split(/\r?\n/) : [];
}
