// Credentials printed by a program, by client-go's ExecCredential protocol.

import { hasCode, UserError } from '../errors/errors.js';
import { runProgram } from '../host/children.js';
import { bearer } from './credentials.js';
import type { Credential, Credentials } from './endpoint.js';

export interface ExecPlugin {
  apiVersion?: string;
  command: string;
  args?: string[] | null;
  env?: { name: string; value: string }[] | null;
  installHint?: string;
  provideClusterInfo?: boolean;
}

interface PrintedStatus {
  token?: string;
  clientCertificateData?: string;
  clientKeyData?: string;
  expirationTimestamp?: string;
}

const TIMEOUT_MS = 60_000;
/** A credential is replaced this long before it expires, so that none expires on its way. */
const MARGIN_MS = 10_000;

/** Runs the plugin on first use, and again when its credential expires or is refused. Callers share one run. */
export function createPluginCredentials(plugin: ExecPlugin, cluster: object): Credentials {
  let credential: Credential = {};
  let staleAt = 0;
  let running: Promise<Credential> | undefined;

  const renew = async (): Promise<Credential> => {
    try {
      const status = parseOutput(plugin, await run(plugin, cluster));
      const { token, clientCertificateData: cert, clientKeyData: key, expirationTimestamp } = status;
      credential = { authorization: token && bearer(token), cert, key };
      staleAt = Date.parse(expirationTimestamp ?? '') - MARGIN_MS || Number.POSITIVE_INFINITY;
      return credential;
    } finally {
      running = undefined;
    }
  };

  return {
    current: () => (Date.now() < staleAt ? credential : (running ??= renew())),
    refused(): void {
      staleAt = 0;
    },
  };
}

async function run(plugin: ExecPlugin, cluster: object): Promise<string> {
  const spec = { interactive: false, cluster: plugin.provideClusterInfo ? cluster : undefined };
  const env = {
    ...process.env,
    ...Object.fromEntries((plugin.env ?? []).map(({ name, value }) => [name, value])),
    KUBERNETES_EXEC_INFO: JSON.stringify({ apiVersion: plugin.apiVersion, kind: 'ExecCredential', spec }),
  };
  const { error, stdout, stderr } = await runProgram(plugin.command, plugin.args ?? [], { env, timeoutMs: TIMEOUT_MS });
  if (!error) return stdout.toString();
  const detail = hasCode(error, 'ENOENT') ? (plugin.installHint ?? '') : stderr.slice(-500);
  throw new UserError(`the credential plugin ${plugin.command} ${error.message}. ${detail}`.trim());
}

function parseOutput(plugin: ExecPlugin, output: string): PrintedStatus {
  try {
    const status: PrintedStatus = JSON.parse(output).status;
    if (status.token || (status.clientCertificateData && status.clientKeyData)) return status;
  } catch {
    // The parser's message would quote the output, which may be a secret.
  }
  throw new UserError(
    `the credential plugin ${plugin.command} printed no ExecCredential with a token or a certificate`,
  );
}
