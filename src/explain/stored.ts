// What the disk can tell of pods, with no agent to ask.
import { join } from 'node:path';
import { listIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { PodView } from '../pod-api/runner.js';
import { containersIn, getLogDirectory, keptLog, type LogFolder } from '../pods/logs/folders.js';
import { logTail } from '../pods/logs/read.js';

import { Checkpoint } from '../pods/worker/checkpoint.js';
import { generatePodStatus } from '../pods/worker/status.js';
import { type Explanation, explain } from './explain.js';
import type { Finding } from './finding.js';

const OUTPUT = { lines: 5, bytes: 2048 };

/** The pods as the last agent left them. What they were waiting for was only in its memory. */
export function checkpointedViews(layout: Layout): PodView[] {
  return listIfPresent(layout.pods).flatMap((uid) => {
    const record = Checkpoint.load(join(layout.pods, uid))?.record;
    if (!record) return [];
    const status = generatePodStatus({
      record,
      holds: new Map(),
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

/** Explains a pod, with the last output of each run that bears on it. */
export async function explainWithOutput(layout: Layout, view: PodView): Promise<Explanation> {
  const explanation = explain(view);
  for (const finding of explanation.findings) {
    const { container, run } = finding;
    if (container === undefined || run === undefined) continue;
    const output = await lastLines(join(getLogDirectory(layout, view.pod), container, `${run}.log`));
    // A termination message may be the end of that same log.
    const tail = output.join('\n').trim();
    if (tail) Object.assign(finding, { output, evidence: finding.evidence.filter((line) => !line.endsWith(tail)) });
  }
  return explanation;
}

/** For a pod of which nothing else is left. */
export async function explainFromLogs(folder: LogFolder): Promise<Explanation> {
  const { namespace, name, uid } = folder;
  const findings: Finding[] = [];
  for (const container of containersIn(folder)) {
    const log = keptLog(folder, container);
    const output = log ? await lastLines(log) : [];
    const advice = '"agent logs" prints all its output.';
    findings.push({
      cause: 'unknown',
      container,
      summary: 'How the container ended is no longer known.',
      evidence: [],
      output,
      advice,
    });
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

async function lastLines(log: string): Promise<string[]> {
  const text = (await logTail(log, OUTPUT)).trimEnd();
  return text ? text.split(/\r?\n/) : [];
}
