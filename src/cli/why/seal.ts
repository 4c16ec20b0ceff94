import type { Explanation } from '../../explain/explain.js';
import type { Finding } from '../../explain/finding.js';
import type { Layout } from '../../host/layout.js';
import { formatApproveCommand } from '../../seal/approval/decision.js';
import { locateSeal } from '../../seal/layout.js';
import { type PodEntry, SealedPodIndex } from '../../seal/pod-index.js';
import { ControlClient } from '../../server/control/client.js';

const MAX_REFUSALS = 10;
/** What a program meets when it writes data that it may only read, or opens data that it was not granted. */
const DATA_ERROR = /read-only file ?system|EROFS|no such file|ENOENT/i;

/** Adds what only the seal knows of a pod: what it waits for, what its network refused, and where its outputs are. */
export async function addSealFindings(layout: Layout, explanation: Explanation): Promise<void> {
  const paths = locateSeal(layout);
  const admitted = new SealedPodIndex(paths.admitted);
  const waiting = new SealedPodIndex(paths.waiting).read(explanation);
  if (waiting) {
    const others = explanation.findings.filter(({ cause }) => cause !== 'awaiting-approval');
    explanation.findings = [describeWait(waiting), ...others];
  }
  if (!admitted.read(explanation)) return;
  // Without an agent, what was last recorded must do.
  await new ControlClient(layout.root)
    .json('/seal/refresh', { method: 'POST', query: { uid: explanation.uid } })
    .catch(() => {});
  const entry = admitted.read(explanation);
  if (!entry) return;
  const findings = explanation.findings.map((finding) => adviseOnGrants(finding, entry));
  explanation.findings = [...findings, ...describeRefusals(entry), ...describeUnpublished(entry)];
}

function adviseOnGrants(finding: Finding, { pod }: PodEntry): Finding {
  if (finding.cause !== 'exit-code' || !finding.output?.some((line) => DATA_ERROR.test(line))) return finding;
  const advice =
    'If that file is among the data, it may lack a grant: the task sees only what was granted, and writes only under ' +
    `--create or --write. Add the flag to: agent approve ${pod.name}`;
  return { ...finding, advice };
}

function describeWait({ pod, approval, shortfalls = [] }: PodEntry): Finding {
  return {
    cause: 'awaiting-approval',
    summary: approval
      ? `The approval ${approval} does not cover it.`
      : 'The node is sealed, and this app has not been approved.',
    evidence: shortfalls.map(({ cause }) => cause),
    advice: `Look at it, and decide: ${formatApproveCommand(pod.name, shortfalls)}`,
  };
}

function describeRefusals({ pod, refused = [] }: PodEntry): Finding[] {
  if (refused.length === 0) return [];
  const evidence = refused
    .slice(0, MAX_REFUSALS)
    .map(({ target, count, flag, note }) =>
      [`${target || 'a request'} (${count === 1 ? 'once' : `${count} times`})`, flag && `${flag} would allow it`, note]
        .filter(Boolean)
        .join('; '),
    );
  if (refused.length > MAX_REFUSALS) evidence.push(`and ${refused.length - MAX_REFUSALS} more`);
  const advice = refused.some(({ flag }) => flag)
    ? `If the app needs one of these, add its flag to: agent approve ${pod.name}`
    : undefined;
  return [{ cause: 'traffic-refused', summary: 'Its sealed network refused some of its traffic.', evidence, advice }];
}

function describeUnpublished({ unpublished }: PodEntry): Finding[] {
  if (!unpublished) return [];
  const { folders, skipped, clash } = unpublished;
  return [
    {
      cause: 'outputs-unpublished',
      summary:
        skipped.length > 0
          ? 'Some of its outputs are neither plain files nor folders, and were not published.'
          : 'Its outputs were not published.',
      evidence: [...(clash === undefined ? [] : [`${clash} is already among the data`]), ...skipped],
      advice: `They are kept as long as its logs, in ${folders.join(' and ')}.`,
    },
  ];
}
