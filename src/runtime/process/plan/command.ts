import { constants } from 'node:os';
import { resolve } from 'node:path';
import { withCause } from '../../../errors/causes.js';
import type { ImageConfig } from '../../../images/contract.js';
import type { ContainerConfig } from '../../config.js';
import { RuntimeError } from '../../contract.js';
import type { Directive } from '../keeper/wire.js';

const DEFAULT_PATH = '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin';
const [SIGRTMIN, SIGRTMAX] = [34, 64];

/** What runs, as whom, and with which variables: the container's word, else the image's. */
export function commandDirectives(config: ContainerConfig, image: ImageConfig, hostname: string): Directive[] {
  const env = new Map([
    ['PATH', DEFAULT_PATH],
    ['HOSTNAME', hostname],
  ]);
  for (const entry of image.Env ?? []) {
    const equals = entry.indexOf('=');
    if (equals > 0) env.set(entry.slice(0, equals), entry.slice(equals + 1));
  }
  for (const { name, value } of config.env) env.set(name, value);

  const { user, group, supplementalGroups, strictGroups } = config.security;
  const [imageUser = '', imageGroup = ''] = (image.User ?? '').split(':');
  return [
    ...processDirectives(buildCommandLine(config, image), config),
    ...[...env].map(([name, value]): Directive => ['env', `${name}=${value}`]),
    ['cwd', getWorkingDirectory(config, image)],
    ['user', user ?? imageUser, group ?? (user === undefined || String(user) === imageUser ? imageGroup : '')],
    ...supplementalGroups.map((gid): Directive => ['group', gid]),
    ...flag('strict-groups', strictGroups),
    ...flag('stdin-once', config.stdinOnce),
  ];
}

/** What sets one process of a container apart from another. */
export function processDirectives(command: string[], streams: { stdin?: unknown; tty: boolean }): Directive[] {
  return [
    ...command.map((word): Directive => ['arg', word]),
    ...flag('stdin', streams.stdin),
    ...flag('tty', streams.tty),
  ];
}

export function flag(name: string, condition: unknown): Directive[] {
  return condition ? [[name]] : [];
}

export function getWorkingDirectory(config: ContainerConfig, image: ImageConfig): string {
  return resolve('/', config.workingDir || image.WorkingDir || '/');
}

/** Takes `SIGTERM`, `term`, `15` and `SIGRTMIN+3`. */
export function parseSignal(name: string): number {
  const bare = name.toUpperCase().replace(/^SIG/, '');
  const [, end, offset = '0'] = /^RT(MIN|MAX)([+-]\d+)?$/.exec(bare) ?? [];
  const realTime = (end === 'MIN' ? SIGRTMIN : SIGRTMAX) + Number(offset);
  const named = (constants.signals as Partial<Record<string, number>>)[`SIG${bare}`];
  const number = end ? realTime : (named ?? Number(bare));
  if (Number.isInteger(number) && number >= 1 && number <= SIGRTMAX) return number;
  throw new RuntimeError('Invalid', `the stop signal ${name} is not a signal`);
}

function buildCommandLine({ command, args, imageName }: ContainerConfig, { Entrypoint, Cmd }: ImageConfig): string[] {
  // An entry point of one empty string is how an image unsets that of its base.
  const entrypoint = Entrypoint?.length === 1 && Entrypoint[0] === '' ? [] : (Entrypoint ?? []);
  const line = command.length > 0 ? [...command, ...args] : [...entrypoint, ...(args.length > 0 ? args : (Cmd ?? []))];
  if (line.length > 0) return line;
  const message = `no command specified: the image ${imageName} has none, so give the container one`;
  throw withCause(new RuntimeError('Invalid', message), 'no-command');
}
