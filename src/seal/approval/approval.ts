// An approval, and its file. The owner may edit the file, keep it in git and copy it to another node.
import { legacyHookDecode } from '@exodus/bytes/encoding-lite.js';
import * as v from 'valibot';
import { errorMessage, refuseNewerFormat, UserError } from '../../errors/errors.js';
import { sha256 } from '../../host/sha256.js';
import { isMapping, valueAt } from '../../kube/plain-data.js';
import { normalizeDataPath } from '../data/paths.js';
import { parseReach } from '../network/rules.js';
import { type App, computeFingerprint } from './app.js';

export const RIGHTS = ['domain-key', 'api-token', 'messages', 'exec', 'node-network', 'unconfined'] as const;
export type Right = (typeof RIGHTS)[number];

export const APPROVAL_NAME = /^[A-Za-z0-9][\w.-]{0,199}$/;
export const ANY_PEER = '*';
export const PEER = /^(\*|[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)$/;
export const MAX_APPROVAL_BYTES = 4 * 1024 * 1024;
const VERSION = 1;

/** Text that `parse` accepts. Its error is the message. */
function acceptedBy(parse: (text: string) => unknown): v.GenericSchema<string> {
  return v.pipe(
    v.string(),
    v.rawCheck(({ dataset, addIssue }) => {
      try {
        if (dataset.typed) parse(dataset.value);
      } catch (error) {
        addIssue({ message: errorMessage(error) });
      }
    }),
  );
}

const paths = v.optional(v.array(v.pipe(acceptedBy(normalizeDataPath), v.transform(normalizeDataPath))), []);
const time = v.pipe(v.string(), v.isoTimestamp('must be a time such as 2025-01-31T15:04:05Z'));

const GrantFields = v.object({
  /** Paths in the data folder. */
  read: paths,
  create: paths,
  write: paths,
  peers: v.optional(v.array(v.pipe(v.string(), v.regex(PEER, "must be a domain's ID, or *"))), []),
  reach: v.optional(v.array(acceptedBy(parseReach)), []),
  allow: v.optional(v.array(v.picklist(RIGHTS, `must be one of ${RIGHTS.join(', ')}`)), []),
});

const ApprovalFile = v.strictObject({
  version: v.literal(VERSION),
  approvedAt: time,
  expiresAt: v.optional(time),
  /** Either this, with `app`, or `images`. */
  fingerprint: v.optional(v.string()),
  /** A pattern, in which `*` stands for any text. */
  images: v.optional(v.pipe(v.string(), v.nonEmpty())),
  /** It holds only for this pod, with this input. */
  once: v.optional(v.strictObject({ podUid: v.string(), inputDigest: v.optional(v.string()) })),
  ...GrantFields.entries,
  inputSchema: v.optional(v.unknown()),
  /** The names that the app's images had. They are only shown. */
  imageNames: v.optional(v.array(v.string())),
  app: v.optional(v.custom<App>((value) => isMapping(valueAt(value, ['spec'])))),
});

export type Grants = v.InferOutput<typeof GrantFields>;
export type ApprovalFields = Omit<v.InferOutput<typeof ApprovalFile>, 'version'>;

export interface Approval extends ApprovalFields {
  /** Its file's, without `.json`. */
  name: string;
  /** Of the file. */
  digest: string;
}

export function pickGrants({ read, create, write, peers, reach, allow }: Grants): Grants {
  return { read, create, write, peers, reach, allow };
}

export function hasExpired({ expiresAt }: ApprovalFields, now: number): boolean {
  return expiresAt !== undefined && !(now < Date.parse(expiresAt));
}

export function formatApproval({ app, ...fields }: ApprovalFields): string {
  return `${JSON.stringify({ version: VERSION, ...fields, app }, undefined, 2)}\n`;
}

/** Fails with a `UserError` that starts with the file, its line and its column. */
export async function parseApproval(name: string, file: string, content: Buffer): Promise<Approval> {
  const identity = { name, digest: sha256(content) };
  try {
    return { ...validate(JSON.parse(legacyHookDecode(content)), () => file), ...identity };
  } catch {
    // Only the YAML reader, which is large and slow, can say where a fault is.
    const { parseYamlAsync } = await import('../../kube/yaml.js');
    const [document, another] = await parseYamlAsync(content, file);
    if (!document || another)
      throw new UserError(`${another?.locate() ?? `${file}:1:1`}: it must hold one JSON object`);
    return { ...validate(document.value, (path) => document.locate(path)), ...identity };
  }
}

function validate(value: unknown, locate: (path: (string | number)[]) => string): ApprovalFields {
  refuseNewerFormat(locate(['version']), Number(valueAt(value, ['version'])), VERSION);
  const fail = (path: (string | number)[], message: string): never => {
    throw new UserError(`${locate(path)}: ${path.length > 0 ? `${path.join('.')}: ` : ''}${message}`);
  };
  const result = v.safeParse(ApprovalFile, value, { abortEarly: true });
  if (!result.success) {
    const [{ path = [], message, expected, input }] = result.issues;
    const flaw = input === undefined ? 'is missing' : message;
    const cause = expected === 'never' ? 'an approval has no such field' : flaw;
    return fail(
      path.map(({ key }) => key as string | number),
      cause,
    );
  }
  const { version: _, ...fields } = result.output;
  const { app, fingerprint, images } = fields;
  if ((fingerprint === undefined) === (images === undefined)) fail([], 'it must have either a fingerprint or images');
  if (fingerprint !== undefined && (!app || computeFingerprint(app) !== fingerprint))
    fail(['fingerprint'], 'is not that of "app"; an app cannot be edited, so approve the changed one');
  return fields;
}
