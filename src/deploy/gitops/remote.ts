// How git reaches one remote. Keys, host keys and passwords apply to that remote's commands alone.
import { existsSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { publishFile } from '../../host/files.js';
import { createCleartextError } from '../cleartext.js';

export interface RemoteOptions {
  url: string;
  /** The file of a private key. */
  sshKeyFile?: string;
  /** The only host keys to trust. Without it, the key that a host first shows is recorded and then required. */
  knownHostsFile?: string;
  /** `HOST[:PORT]` to reach by SSH instead of the URL's. */
  sshHost?: string;
  /** Lets a login be sent to an `http://` URL. */
  allowCleartextLogins?: boolean;
}

export interface Remote {
  /** Without its password, so that it can be shown, and passed as an argument. */
  url: string;
  config: [name: string, value: string][];
  env: Record<string, string>;
}

const CREDENTIAL_HELPER = `!f() { printf 'username=%s\\npassword=%s\\n' "$SKIFF_GIT_USER" "$SKIFF_GIT_PASSWORD"; }; f`;

/**
 * The forms other than HTTP(S), none of which may hold a password or a query: git would repeat either in its messages
 * and in the arguments of its helpers. A mistyped HTTP(S) URL with a secret in it matches none.
 */
const FORMS_WITHOUT_SECRETS = [
  /^(?:\.{0,2}\/|file:\/\/)/,
  /^(?:ssh|git\+ssh|ssh\+git):\/\/(?:[^/:?]+@[^@/?]+(?:\/[^?]*)?|[^@?]+)$/i,
  /^git:\/\/[^@?]+$/i,
  // `[USER@]HOST:PATH`, or a relative path.
  /^(?!.*:\/\/)(?:[^@/:?]+@[^@/:?]+:)?[^@?]*$/s,
];
const MALFORMED =
  'the git URL is malformed (it is not shown, since it may hold a secret); write https://[USER:PASSWORD@]HOST/PATH, ' +
  'ssh://[USER@]HOST/PATH, USER@HOST:PATH or a path, with no query; write ? as %3F, # as %23, ' +
  'any other @ as %40, and / in a password as %2F';

/** Writes the remote's SSH settings into `folder`. Refuses, without quoting it, a URL whose secret could leak. */
export function prepareRemote(options: RemoteOptions, folder: string): Remote {
  const sshConfig = join(folder, 'ssh_config');
  publishFile(sshConfig, formatSshConfig(options, folder));
  const env = {
    // Leaves out `ext::`, with which a URL names a command to run.
    GIT_ALLOW_PROTOCOL: 'file:git:http:https:ssh',
    GIT_TERMINAL_PROMPT: '0',
    GIT_SSH_COMMAND: 'ssh -F "$SKIFF_SSH_CONFIG"',
    GIT_SSH_VARIANT: 'ssh',
    SKIFF_SSH_CONFIG: sshConfig,
  };
  // Git would pass it to ssh as a part of the user's name, in an argument.
  if (/^(?:git\+)?ssh:\/\/[^/@:]*:[^/]*@/i.test(options.url))
    throw new UserError('the git URL has a password, which SSH cannot use; remove it, and give a key');
  if (!/^https?:\/\//i.test(options.url)) return { url: checkOtherUrl(options.url), config: [], env };
  const url = parseHttpUrl(options.url);
  if (!url.username && !url.password) return { url: options.url, config: [], env };
  if (url.protocol === 'http:' && !options.allowCleartextLogins)
    throw createCleartextError("the git URL's login", 'https');
  return {
    url: `${url.origin}${url.pathname}`,
    config: [
      ['credential.helper', ''],
      [`credential.${url.origin}.helper`, CREDENTIAL_HELPER],
    ],
    env: { ...env, SKIFF_GIT_USER: percentDecode(url.username), SKIFF_GIT_PASSWORD: percentDecode(url.password) },
  };
}

function parseHttpUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  // A slash in a login ends the host early, and leaves the rest of the login in the path.
  if (!url || /[?#]/.test(text) || url.pathname.includes('@')) throw new UserError(MALFORMED);
  return url;
}

function checkOtherUrl(text: string): string {
  // Git refuses a path that looks like an option, so a folder of such a name is given in full.
  if (existsSync(text)) return text.startsWith('-') ? resolve(text) : text;
  if (FORMS_WITHOUT_SECRETS.some((form) => form.test(text))) return text;
  throw new UserError(MALFORMED);
}

function percentDecode(text: string): string {
  return text.replace(/(?:%[\da-f]{2})+/gi, (run) => Buffer.from(run.replaceAll('%', ''), 'hex').toString());
}

function formatSshConfig({ sshKeyFile, knownHostsFile, sshHost }: RemoteOptions, folder: string): string {
  const [, host, port] = /^([\w.-]+)(?::(\d+))?$/.exec(sshHost ?? '') ?? [];
  if (sshHost && !host) throw new UserError(`${JSON.stringify(sshHost)} is not an SSH host; write HOST or HOST:PORT`);
  const settings = {
    BatchMode: 'yes',
    IdentitiesOnly: 'yes',
    IdentityAgent: 'none',
    IdentityFile: sshKeyFile ? quotePath(sshKeyFile) : 'none',
    StrictHostKeyChecking: knownHostsFile ? 'yes' : 'accept-new',
    UserKnownHostsFile: quotePath(knownHostsFile ?? join(folder, 'known_hosts')),
    GlobalKnownHostsFile: '/dev/null',
    UpdateHostKeys: 'no',
    LogLevel: 'ERROR',
    HostName: host,
    Port: port,
  };
  return Object.entries(settings)
    .map(([name, value]) => (value ? `${name} ${value}\n` : ''))
    .join('');
}

function quotePath(path: string): string {
  if (/\n|\$\{/.test(path))
    throw new UserError(`ssh cannot use ${JSON.stringify(path)}; move it to a path with no special characters`);
  return `"${resolve(path).replace(/["\\]/g, '\\$&').replaceAll('%', '%%')}"`;
}
