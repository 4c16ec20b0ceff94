import { join } from 'node:path';
import { runProgram } from '../../../host/children.js';
import { tryParseJson } from '../../../host/json.js';

const PLUGIN_TIMEOUT_MS = 60_000;
/** Plugins run iptables, which a service's PATH may lack. */
const SYSTEM_PATH = '/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin';

/** The interface that a pod gets. */
const INTERFACE = 'eth0';

export interface Invocation {
  command: 'ADD' | 'DEL';
  binDir: string;
  sandboxId: string;
  /** The network namespace's file. */
  path: string | undefined;
  args: string;
}

/** What a plugin prints after ADD. `ip4` and `ip6` are the form from before CNI 0.3. */
export interface Result {
  interfaces?: { name: string; sandbox?: string }[];
  ips?: { address: string; interface?: number }[];
  ip4?: { ip: string };
  ip6?: { ip: string };
}

/** Runs one plugin with `config` on its input, and returns what it prints. */
export async function runPlugin(config: { type: string }, invocation: Invocation): Promise<Result | undefined> {
  const { command, binDir, sandboxId, path = '', args } = invocation;
  const env = {
    PATH: [process.env.PATH, SYSTEM_PATH].filter(Boolean).join(':'),
    CNI_COMMAND: command,
    CNI_CONTAINERID: sandboxId,
    CNI_NETNS: path,
    CNI_IFNAME: INTERFACE,
    CNI_ARGS: args,
    CNI_PATH: binDir,
  };
  const options = { env, input: JSON.stringify(config), timeoutMs: PLUGIN_TIMEOUT_MS };
  const { error, stdout, stderr } = await runProgram(join(binDir, config.type), [], options);
  const output = tryParseJson<Result & { msg?: string; details?: string }>(stdout.toString());
  if (!error && (output || command === 'DEL')) return output;
  const said = [output?.msg, output?.details].filter(Boolean).join(': ') || stderr.trim();
  const cause =
    error?.code === 'ETIMEDOUT'
      ? `no answer in ${PLUGIN_TIMEOUT_MS / 1000} s`
      : said || (error && `${join(binDir, config.type)} ${error.message}`);
  throw new Error(`CNI plugin ${config.type} failed (${command}): ${cause ?? 'it printed no result'}`);
}

/** The addresses of the pod's own interface, IPv4 first. */
export function listPodAddresses({ interfaces = [], ips = [], ip4, ip6 }: Result): string[] {
  const own = ips.filter((ip) => (interfaces[ip.interface ?? -1]?.name ?? INTERFACE) === INTERFACE);
  return [...own.map(({ address }) => address), ip4?.ip, ip6?.ip]
    .flatMap((address) => address?.replace(/\/\d+$/, '') ?? [])
    .sort((a, b) => Number(a.includes(':')) - Number(b.includes(':')));
}
