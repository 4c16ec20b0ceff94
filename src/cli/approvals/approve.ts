import { existsSync, mkdirSync, statSync } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Command } from 'commander';
import { errorMessage, UsageError, UserError } from '../../errors/errors.js';
import { publishFile } from '../../host/files.js';
import { createLayout } from '../../host/layout.js';
import {
  APPROVAL_NAME,
  type Approval,
  type ApprovalFields,
  formatApproval,
  type Grants,
  hasExpired,
  MAX_APPROVAL_BYTES,
} from '../../seal/approval/approval.js';
import { listShortfalls } from '../../seal/approval/decision.js';
import { getApprovalFile, readApprovals } from '../../seal/approval/folder.js';
import type { Request } from '../../seal/approval/request.js';
import { syncFolder } from '../../seal/receipts/layout.js';
import { parseDurationFlag, withExamples } from '../command.js';
import { print, warn } from '../output.js';
import { filterByName, parsePodName } from '../select-pod.js';
import { describeDifferences, describeGrants, describeRequest, formatSections, type Section } from './describe.js';
import { addGrants, type GrantFlags, readGrants, withGrantFlags } from './grants.js';
import { findSealedNode, type SealedNode } from './node.js';

interface Options extends GrantFlags {
  namespace?: string;
  file?: string;
  images?: string;
  name?: string;
  for?: number;
  once?: true;
  inputSchema?: string;
  yes?: true;
  full?: true;
}

/** One thing to approve. */
interface Subject {
  title: string;
  /** What its approval is called, unless it is given a name or has one. */
  name: string;
  /** Tells it from the others of its file. */
  suffix?: string;
  /** Absent for a pattern of images. */
  request?: Request;
  isInputCut?: boolean;
  /** The approval that admitted its pod or, if that waits, the one that comes nearest. */
  approval?: string;
  isAdmitted?: boolean;
}

interface Terms {
  grants: Grants;
  inputSchema: unknown;
}

interface Proposal {
  subject: Subject;
  name: string;
  fields: ApprovalFields;
  /** The approval of that name, which this one takes the place of. */
  replaced?: Approval;
}

const UNKNOWN_WIDTH = 1000;
const LONGEST_TERM_MS = 36_500 * 86_400_000;

export function define(command: Command): void {
  command
    .argument('[pod]', 'a pod that waits or has run here: NAME or NAMESPACE/NAME')
    .option('-n, --namespace <name>', "the pod's namespace; needed only if its name is not unique")
    .option('-f, --file <file>', 'AppImages, or a pod with its ConfigMaps; - for standard input')
    .option('--images <pattern>', 'any command in such images, where * stands for any text')
    .option('--name <name>', "the approval's name; an approval of this app with that name is replaced")
    .option('--for <duration>', 'let it expire after so long, such as 30d', parseDurationFlag)
    .option('--once', 'approve only this pod, with the input that is shown')
    .option('--input-schema <file>', "a JSON Schema that each task's input must satisfy");
  withGrantFlags(command)
    .option('--full', 'show long texts whole')
    .option('-y, --yes', 'do not ask')
    .action((pod: string | undefined, options: Options) => approve(command, pod, options));
  withExamples(
    command,
    'agent approve psi-0 --peer alice --read data --create data',
    'agent approve -f appimage.yaml --peer alice --read data/customers.csv --for 30d',
    "agent approve --images 'registry.example/team/*' --read data",
  );
}

async function approve(command: Command, pod: string | undefined, options: Options): Promise<void> {
  if ([pod, options.file, options.images].filter((given) => given !== undefined).length !== 1)
    throw new UsageError('name either a pod, a file with -f, or a pattern with --images');
  if (options.once && pod === undefined) throw new UsageError('--once approves one pod, so name it');
  if (options.images === '') throw new UsageError("--images needs a pattern, such as 'registry.example/team/*'");
  if (options.for !== undefined && (options.for <= 0 || options.for > LONGEST_TERM_MS))
    throw new UsageError('--for must be more than 0s and at most 36500d; without it, the approval never expires');
  if (options.name !== undefined && !APPROVAL_NAME.test(options.name))
    throw new UserError(
      `--name "${options.name}" cannot name a file; use letters, digits, dots, hyphens and underscores`,
    );
  const node = await findSealedNode(command);
  const terms = { grants: readGrants(options, node.dataDir), inputSchema: await readSchema(options.inputSchema) };
  const subjects = await listSubjects(command, node, pod, options);
  const { approvals, faults } = await readApprovals(node.paths.approvals);
  for (const fault of faults) warn(fault);

  const proposals = subjects.map((subject) => propose(subject, terms, options, approvals));
  const style = { width: process.stdout.columns || UNKNOWN_WIDTH, isFull: options.full === true };
  for (const proposal of proposals) print(`${formatSections(await describeProposal(proposal, approvals), style)}\n`);
  if (!options.yes && !(await confirm(proposals.length)))
    throw new UserError('nothing was approved; answer y, or add --yes');
  for (const proposal of proposals) store(node, proposal);
}

async function listSubjects(
  command: Command,
  node: SealedNode,
  pod: string | undefined,
  options: Options,
): Promise<Subject[]> {
  const { file, images } = options;
  if (images !== undefined)
    return [{ title: `any app whose images all match ${images}`, name: `images-${toName(images)}` }];
  if (file !== undefined) {
    const { apps, faults } = await (await import('./from-file.js')).readApps(file, command, node);
    // A cluster lists AppImages whose images this node never had. Those must not hold up the rest.
    if (apps.length === 0) throw new UserError(faults.join('\n'));
    for (const fault of faults) warn(`left out: ${fault}`);
    if (faults.length > 0) process.exitCode = 1;
    return apps.map(({ name, template, request }) => ({
      title: `${name}${template ? `, template ${template},` : ''} of ${file === '-' ? 'standard input' : file}`,
      name: `${toName(name)}-${shorten(request.fingerprint)}`,
      suffix: apps.length > 1 ? `-${toName(name)}-${shorten(request.fingerprint)}` : undefined,
      request,
    }));
  }
  const wanted = parsePodName(pod ?? '', options.namespace);
  const [admitted, waiting] = [node.admitted.list(wanted.name), node.waiting.list(wanted.name)];
  const entry = filterByName(wanted, [...admitted, ...waiting], (each) => each.pod).at(-1);
  if (!entry)
    throw new UserError(
      `no pod ${pod} waits for approval or was approved on ${node.config.rootDir}; "agent approvals" lists those that wait, and "agent why" says what else holds one up`,
    );
  const { request, isInputCut, approval } = entry;
  const image = Object.values(request.images)[0]?.name.replace(/^.*\/|[:@].*$/g, '') ?? '';
  const title = `${entry.pod.namespace}/${entry.pod.name}${request.task.initiator ? `, which ${request.task.initiator} started` : ''}`;
  const name = options.once
    ? `${toName(entry.pod.name)}-once-${request.podUid.slice(0, 8)}`
    : `${toName(image)}-${shorten(request.fingerprint)}`;
  return [{ title, name, request, isInputCut, approval, isAdmitted: admitted.includes(entry) }];
}

/** With no `--name`, an app that has an approval keeps it, and gains the new grants. An owner fixes a shortfall this way. */
function propose(subject: Subject, { grants, inputSchema }: Terms, options: Options, approvals: Approval[]): Proposal {
  const { request } = subject;
  const isForApp = (each: Approval): boolean =>
    each.fingerprint === request?.fingerprint && each.images === options.images;
  const extensible = approvals
    .filter((each) => options.name === undefined && !options.once && isForApp(each) && !hasExpired(each, Date.now()))
    .filter(({ once }) => !once || once.podUid === request?.podUid)
    .sort((a, b) => Date.parse(b.approvedAt) - Date.parse(a.approvedAt));
  const extended = extensible.find((each) => each.name === subject.approval) ?? extensible[0];
  const name = options.name === undefined ? (extended?.name ?? subject.name) : `${options.name}${subject.suffix ?? ''}`;
  const replaced = approvals.find((each) => each.name === name);
  if (replaced && !isForApp(replaced))
    throw new UserError(
      `the approval ${name} is of another app; choose another --name, or first run: agent revoke ${name}`,
    );
  const fields = {
    approvedAt: new Date().toISOString(),
    expiresAt: options.for === undefined ? extended?.expiresAt : new Date(Date.now() + options.for).toISOString(),
    fingerprint: request?.fingerprint,
    images: options.images,
    once: options.once && request ? { podUid: request.podUid, inputDigest: request.task.inputDigest } : extended?.once,
    ...addGrants(...(extended ? [extended] : []), grants),
    inputSchema: inputSchema ?? extended?.inputSchema,
    imageNames: request && [...new Set(Object.values(request.images).map((image) => image.name))],
    app: request?.app,
  };
  if (Buffer.byteLength(formatApproval(fields)) > MAX_APPROVAL_BYTES)
    throw new UserError(
      `${subject.title} has more than 4 MiB of ConfigMaps and schema, which is more than an approval can hold`,
    );
  return { subject, name, fields, replaced };
}

async function describeProposal(proposal: Proposal, approvals: Approval[]): Promise<Section[]> {
  const { subject, name, fields, replaced } = proposal;
  const { title, request } = subject;
  return [
    ['App', [title]],
    ...(request ? [...describeRequest(request), ...describeDifferences(request.app, approvals)] : []),
    ...describeGrants(fields),
    ['Name', [replaced ? `${name}, in place of its present approval` : name]],
    ['Note', await listNotes(proposal)],
  ];
}

/** What the owner might expect of the approval, and will not get. */
async function listNotes({ subject, name, fields }: Proposal): Promise<string[]> {
  const { request, isInputCut, approval, isAdmitted } = subject;
  if (!request) return [];
  const waits = isAdmitted ? 'its next tasks will wait' : 'it will still wait';
  const inputFaults = await checkInputs(isInputCut ? [] : request.task.inputs, fields.inputSchema);
  return [
    ...listShortfalls(request, fields).map(
      ({ cause, flag }) => `${waits}, since ${cause}${flag ? `; that takes ${flag}` : ''}`,
    ),
    ...inputFaults.map(
      (fault) => `${waits}, since the input does not satisfy the schema: ${fault}; --once approves this input alone`,
    ),
    ...(isInputCut ? ['only the start of its input is known here'] : []),
    ...(isAdmitted && approval !== name
      ? [`this pod was admitted by ${approval}, and has only the rights of that`]
      : []),
  ];
}

async function checkInputs(inputs: string[], schema: unknown): Promise<string[]> {
  if (schema === undefined) return [];
  const check = (await import('../../seal/approval/input-schema.js')).compileInputSchema(schema);
  return inputs.flatMap((input) => check(input) ?? []);
}

async function readSchema(file: string | undefined): Promise<unknown> {
  if (file === undefined) return undefined;
  const [{ readYamlFile }, { compileInputSchema }] = await Promise.all([
    import('./from-file.js'),
    import('../../seal/approval/input-schema.js'),
  ]);
  const [document, another] = await readYamlFile(file);
  try {
    if (!document || another) throw new Error('it must hold exactly one schema');
    compileInputSchema(document.value);
    return document.value;
  } catch (cause) {
    throw new UserError(`--input-schema ${file}: ${errorMessage(cause)}`, { cause });
  }
}

async function confirm(count: number): Promise<boolean> {
  process.stdout.write(count > 1 ? `Approve these ${count} apps? [y/N] ` : 'Approve it? [y/N] ');
  if (!process.stdin.readableEnded)
    for await (const answer of createInterface({ input: process.stdin })) return /^y(es)?$/i.test(answer.trim());
  process.stdout.write('\n');
  return false;
}

function store({ config, paths: { approvals } }: SealedNode, { name, fields }: Proposal): void {
  const file = getApprovalFile(approvals, name);
  mkdirSync(approvals, { recursive: true });
  // It holds digests of Secrets, so only the agent's user may read it, also when root approves for another user's agent.
  const { root, state } = createLayout(config.rootDir);
  const uid = process.geteuid?.() === 0 ? statSync(existsSync(state) ? state : root).uid : undefined;
  publishFile(file, formatApproval(fields), { uid, durable: true });
  syncFolder(approvals);
  print(`Approved as ${name}, in ${file}.`);
}

function toName(text: string): string {
  return (
    text
      .replace(/[^\w.]+/g, '-')
      .replace(/^[\W_]+|\W+$/g, '')
      .slice(0, 80) || 'any'
  );
}

function shorten(fingerprint: string): string {
  return fingerprint.replace('sha256:', '').slice(0, 8);
}
