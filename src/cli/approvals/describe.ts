// What an owner reads before approving. The control plane wrote most of it, so its text is always indented, where it
// cannot pass for a label, and the owner is told of every line that is left out.
import { isMapping } from '../../kube/plain-data.js';
import type { Container } from '../../kube/types.js';
import { printable } from '../../log/printable.js';
import { allContainers } from '../../pod-api/pod.js';
import type { App } from '../../seal/approval/app.js';
import type { Approval, ApprovalFields, Grants, Right } from '../../seal/approval/approval.js';
import type { Request } from '../../seal/approval/request.js';

export type Section = [label: string, lines: string[]];

const LABEL_WIDTH = 11;
/** What a section may fill of the screen, unless it is shown in full. */
const MAX_LINES = 16;

const MEANINGS: Record<Right, string> = {
  'domain-key': "read the domain's private key",
  'api-token': "read KusciaAPI's token",
  messages: 'send its output to the control plane',
  exec: 'be entered through the kubelet API',
  'node-network': "use the node's network, and so reach any address",
  unconfined: 'run where or so that the seal cannot be enforced',
};

export function describeRequest({ app, images, task }: Request): Section[] {
  const containers = allContainers(app.spec);
  const { containers: _, initContainers, ephemeralContainers, ...spec } = app.spec;
  const describeRole = (container: Container): string => {
    if (ephemeralContainers?.includes(container)) return ', added to the running pod, whose data and peers it shares';
    return initContainers?.includes(container) ? ', an init container' : '';
  };
  return [
    ...containers.flatMap((container): Section[] => [
      ['Container', containers.length > 1 ? [`${container.name}${describeRole(container)}`] : []],
      ...describeContainer(container, images[container.name]?.name ?? ''),
    ]),
    ...Object.entries(app.objects ?? {}).flatMap(([key, content]) => describeObject(key, content)),
    ['Pod', listFields({ labels: app.labels, annotations: app.annotations, ...spec })],
    ['Parties', task.parties.length > 0 ? [task.parties.join(', ')] : []],
    ['Input', task.inputs],
  ];
}

/** Against the approved app from which it differs least. */
export function describeDifferences(app: App, approvals: Approval[]): Section[] {
  const lines = listLines(app);
  const [nearest] = approvals
    .flatMap(({ name, app: other }) => (other ? { name, changes: listChanges(listLines(other), lines) } : []))
    .sort((a, b) => a.changes.length - b.changes.length);
  if (!nearest) return [['Compared', ['no app has been approved yet']]];
  const { name, changes } = nearest;
  if (changes.length === 0) return [['Compared', [`it is the app of ${name}`]]];
  return [['Compared', [`it differs from ${name}, the nearest approved app:`, ...changes]]];
}

export function describeGrants(fields: ApprovalFields): Section[] {
  const { read, create, write, peers, reach, allow, once, inputSchema, expiresAt } = fields;
  const say = (verb: string, items: string[]): string[] => (items.length > 0 ? [`${verb} ${items.join(', ')}`] : []);
  const may = [
    ...say('read', read),
    ...say('create files in', create),
    ...say('change', write),
    ...say(
      'work with',
      peers.map((peer) => (peer === '*' ? 'any domain' : peer)),
    ),
    ...say('reach', reach),
    ...allow.map((right) => MEANINGS[right]),
  ];
  const limits = [
    once && 'this pod, with this input',
    inputSchema !== undefined && 'inputs that satisfy the schema',
    expiresAt && `until ${expiresAt}`,
  ].filter(Boolean);
  return [
    ['It may', may.length > 0 ? may : ['run, with no data and no peers']],
    ['Holds for', [limits.length > 0 ? limits.join('; ') : 'all its later tasks, whatever their input']],
  ];
}

/** As the flags of `agent approve` that give them. */
export function formatGrants({ read, create, write, peers, reach, allow }: Grants): string {
  const flags = Object.entries({ read, create, write, peer: peers, reach, allow });
  return flags.flatMap(([flag, values]) => values.map((value) => `--${flag} ${quote(value)}`)).join(' ');
}

/** Folds long lines itself, since a terminal would continue them at the margin. */
export function formatSections(sections: Section[], { width, isFull }: { width: number; isFull: boolean }): string {
  const columns = Math.max(width - LABEL_WIDTH, 20);
  const lines = sections.flatMap(([label, texts]) => {
    const all = texts
      .flatMap((text) => text.split('\n'))
      .flatMap((line) => fold(printable(line.replaceAll('\t', '  ')), columns));
    const shown = isFull || all.length <= MAX_LINES + 1 ? all : all.slice(0, MAX_LINES);
    const cut =
      shown.length < all.length
        ? [`${'(cut)'.padEnd(LABEL_WIDTH)}${all.length - shown.length} more lines; --full shows them`]
        : [];
    return [...shown.map((line, index) => (index === 0 ? label : '').padEnd(LABEL_WIDTH) + line), ...cut];
  });
  return lines.join('\n');
}

/** Any character from U+1100 on is taken to fill two columns, as Chinese ones and emoji do. */
function fold(line: string, columns: number): string[] {
  const rows: string[] = [];
  let [row, used] = ['', 0];
  for (const character of line) {
    const width = character < '\u1100' ? 1 : 2;
    if (used + width > columns) {
      rows.push(row);
      [row, used] = ['', 0];
    }
    row += character;
    used += width;
  }
  return [...rows, row];
}

function describeContainer(container: Container, imageName: string): Section[] {
  const {
    name: _,
    image,
    command = [],
    args = [],
    workingDir,
    env = [],
    volumeMounts = [],
    ports = [],
    ...rest
  } = container;
  const words = [...(command.length > 0 ? [] : ["(the image's own)"]), ...[...command, ...args].map(quote)];
  const describeMount = ({ name, mountPath, ...more }: (typeof volumeMounts)[number]): string =>
    [`${quote(mountPath)} from ${name}`, ...listFields(more)].join(', ');
  const variables = env.map(
    ({ name, value = '', valueFrom }) => `${name}=${valueFrom ? listFields(valueFrom).join(', ') : quote(value)}`,
  );
  const portList = ports.map(({ name, ...more }) => [name ?? [], listFields(more)].flat().join(' ')).join(', ');
  return [
    ['Image', [imageName, ...(image === imageName ? [] : [image ?? ''])]],
    ['Command', [words.join(' '), ...(workingDir ? [`in ${quote(workingDir)}`] : [])]],
    ['Variables', variables],
    ['Mounts', volumeMounts.map(describeMount)],
    ['Ports', portList ? [portList] : []],
    ['Also', listFields(rest)],
  ];
}

function describeObject(key: string, content: unknown): Section[] {
  const { data, ...rest } = isMapping(content) ? content : { is: content };
  const entries = Object.entries(isMapping(data) ? data : {});
  const texts = entries.flatMap(([name, text]): Section[] => {
    if (typeof text !== 'string') return [];
    const lines = text.replace(/\n$/, '').split('\n');
    return [['File', [`${name} in ${key}:`, ...lines.map((line) => `| ${line}`)]]];
  });
  const digests = Object.fromEntries(entries.filter(([, text]) => typeof text !== 'string'));
  return [...texts, ['Object', listFields({ [key]: { ...digests, ...rest } })]];
}

/** Each value that is not a list or an object, as `path: value`. */
function listFields(tree: object): string[] {
  return flatten(tree, '').map(
    ([path, value]) => `${path}: ${typeof value === 'string' ? quote(value) : JSON.stringify(value)}`,
  );
}

function flatten(value: unknown, path: string): [path: string, value: unknown][] {
  if (value === undefined) return [];
  if (typeof value !== 'object' || value === null || (path && Object.keys(value).length === 0)) return [[path, value]];
  return Object.entries(value).flatMap(([key, item]) =>
    flatten(item, Array.isArray(value) ? `${path}[${key}]` : `${path && `${path}.`}${key}`),
  );
}

/** A text of several lines is compared line by line. */
function listLines({ spec, ...rest }: App): string[] {
  return flatten({ ...spec, ...rest }, '').flatMap(([path, value]) => {
    if (typeof value !== 'string') return `${path}: ${JSON.stringify(value)}`;
    const lines = value.split('\n');
    return lines.map((line, index) => `${path}${lines.length > 1 ? `, line ${index + 1}` : ''}: ${line}`);
  });
}

function listChanges(before: string[], after: string[]): string[] {
  const [old, fresh] = [new Set(before), new Set(after)];
  return [
    ...after.filter((line) => !old.has(line)).map((line) => `+ ${line}`),
    ...before.filter((line) => !fresh.has(line)).map((line) => `- ${line}`),
  ];
}

/** As a shell would need it, so that the ends of each word show. */
function quote(word: string): string {
  return /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}
