// What a receipt says. This is stored data, and docs/receipt-v1.schema.json describes it to others: a field may be
// added as optional, and any other change needs a new predicate type.
import * as v from 'valibot';
import { sha256 } from '../../host/sha256.js';

export const STATEMENT_TYPE = 'https://in-toto.io/Statement/v1';
export const PREDICATE_TYPE = 'urn:skiff:receipt:v1';
const MAX_REFUSALS = 100;

const text = v.string();
const count = v.pipe(v.number(), v.integer(), v.minValue(0));
const time = v.pipe(text, v.regex(/^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?Z$/));
const hash = v.pipe(text, v.regex(/^[0-9a-f]{64}$/));
const digest = v.object({ sha256: hash });

const Container = v.object({
  name: text,
  image: text,
  imageDigest: v.optional(text),
  restartCount: count,
  startedAt: v.optional(time),
  finishedAt: v.optional(time),
  exitCode: v.optional(v.pipe(v.number(), v.integer())),
  /** Kubernetes' one word, such as OOMKilled. Never a message, which the task can write. */
  reason: v.optional(text),
  cpuSeconds: v.optional(v.number()),
  peakMemoryBytes: v.optional(count),
});

const Input = v.object({
  name: text,
  /** `granted` where the kernel cannot tell whether the task opened it. */
  access: v.picklist(['opened', 'granted']),
  digest: v.optional(digest),
  size: v.optional(count),
  /** It changed after the run began, so the task may have read other content than `digest` names. */
  changed: v.optional(v.boolean()),
  /** Why there is no digest. */
  error: v.optional(text),
});

const Facts = v.object({
  pod: v.object({ namespace: text, name: text, uid: text }),
  task: v.optional(v.object({ id: text, initiator: v.optional(text), inputDigest: v.optional(digest) })),
  fingerprint: v.optional(text),
  /** Absent for a pod that needs none. The digest is that of the approval's file. */
  approval: v.optional(v.object({ name: text, digest: v.optional(digest) })),
  outcome: v.picklist(['Succeeded', 'Failed', 'Deleted', 'Restarted', 'Unknown']),
  startedAt: v.optional(time),
  finishedAt: v.optional(time),
  containers: v.array(Container),
  inputs: v.array(Input),
  peers: v.array(v.object({ destination: text, connections: count, bytesSent: count, bytesReceived: count })),
  refused: v.array(v.object({ kind: text, target: text, count })),
  /** How many more refusals there were than `refused` counts. */
  refusedOmitted: v.optional(count),
  isolation: v.object({ runtime: text, mechanisms: v.array(text), notEnforced: v.array(text) }),
});

const subjectKind = v.picklist(['output', 'unpublished', 'log', 'run']);

export const Statement = v.object({
  _type: v.literal(STATEMENT_TYPE),
  subject: v.pipe(
    v.array(v.object({ name: text, digest, annotations: v.object({ kind: subjectKind, size: v.optional(count) }) })),
    v.minLength(1),
  ),
  predicateType: v.literal(PREDICATE_TYPE),
  predicate: v.object({
    chain: v.object({ number: v.pipe(count, v.minValue(1)), previous: v.optional(digest) }),
    run: text,
    recordedAt: time,
    /** The certificate's digest is here because DSSE does not sign the rest of the envelope. */
    node: v.object({ name: text, version: text, certificate: digest }),
    ...Facts.entries,
    /** What would be a subject, had it a digest. */
    unhashed: v.optional(v.array(v.object({ name: text, kind: subjectKind, error: text }))),
  }),
});

export type Statement = v.InferOutput<typeof Statement>;
export type Predicate = Statement['predicate'];
export type Subject = Statement['subject'][number];
export type Input = Predicate['inputs'][number];

/** A file by its path in the data folder, or in the folder of logs. */
export type FileDigest = Omit<Input, 'access'>;

/** What the node knows of one run. Leave out what it does not know. Times are RFC 3339, in UTC. */
export interface RunFacts extends v.InferOutput<typeof Facts> {
  outputs: FileDigest[];
  /** Files that the task made and that were kept private, as when it failed. */
  unpublished?: FileDigest[];
  logs: FileDigest[];
}

/** Throws if a fact has the wrong form. Fields that the schema does not name are dropped. */
export function createStatement(
  header: Pick<Predicate, 'chain' | 'run' | 'recordedAt' | 'node'>,
  facts: RunFacts,
): Statement {
  const subject: Subject[] = [];
  const unhashed: Predicate['unhashed'] = [];
  const files = [
    ['output', facts.outputs],
    ['unpublished', facts.unpublished ?? []],
    ['log', facts.logs],
  ] as const;
  for (const [kind, list] of files) {
    for (const { name, digest, size, error = 'unknown' } of list) {
      if (digest) subject.push({ name, digest, annotations: { kind, size } });
      else unhashed.push({ name, kind, error });
    }
  }
  // in-toto requires a subject, and a pod that never started has not even a log.
  if (subject.length === 0) {
    subject.push({ name: header.run, digest: { sha256: sha256(header.run) }, annotations: { kind: 'run' } });
  }
  const omitted = facts.refused.slice(MAX_REFUSALS).reduce((sum, each) => sum + each.count, facts.refusedOmitted ?? 0);
  return parse(Statement, {
    _type: STATEMENT_TYPE,
    subject,
    predicateType: PREDICATE_TYPE,
    predicate: {
      ...facts,
      ...header,
      refused: facts.refused.slice(0, MAX_REFUSALS),
      refusedOmitted: omitted || undefined,
      unhashed: unhashed.length > 0 ? unhashed : undefined,
    },
  });
}

/** The files that a run published in the data folder. */
export function listOutputs({ subject }: Statement): Subject[] {
  return subject.filter(({ annotations }) => annotations.kind === 'output');
}

/** Its error names the first wrong field, and never quotes the value. */
export function parse<Schema extends v.GenericSchema>(schema: Schema, value: unknown): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, { abortEarly: true });
  if (result.success) return result.output;
  const field = v.getDotPath(result.issues[0]);
  throw new Error(field ? `${field} is missing or invalid` : 'it is not a JSON object');
}
