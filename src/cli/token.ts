import type { Command } from 'commander';
import { loadAdministratorEndpoint } from '../join/administrator.js';
import type { Token } from '../join/fleet.js';
import { createToken, getExpiry, listTokens, removeToken } from '../join/tokens.js';
import { KubeClient } from '../kube/client.js';
import { hasStatus } from '../kube/errors.js';
import { timestamp } from '../time/timestamp.js';
import { withKubeconfig } from './administration.js';
import { parseDurationFlag, withExamples } from './command.js';
import { print, printData, table, withJson } from './output.js';

interface Flags {
  kubeconfig?: string;
  namespace: string;
  ttl?: number;
}

interface Summary {
  namespace: string;
  name: string;
  /** Null for never. */
  expires: string | null;
  issued: boolean;
}

const NAMESPACE = '-n, --namespace <name>';

export function define(command: Command): void {
  const create = withJson(withKubeconfig(command.command('create')))
    .description('create a token with which machines join a namespace')
    .argument('<name>')
    .requiredOption(NAMESPACE, 'the namespace whose pods the machines will run')
    .option('--ttl <duration>', 'how long it can be used; 0 for ever (default: 24h)', parseDurationFlag)
    .action(async (name: string, flags: Flags) => {
      const token = summarizeToken(
        await createToken(await connectAsAdministrator(flags), flags.namespace, name, flags.ttl),
      );
      const expiry = token.expires ? `it expires at ${token.expires}` : 'it never expires';
      printData(create, token, () => `created the token ${flags.namespace}/${name}; ${expiry}`);
    });
  withExamples(create, 'agent token create east --namespace alice --ttl 12h');

  const ls = withJson(withKubeconfig(command.command('ls')))
    .alias('list')
    .description('list tokens, without their secrets')
    .option(NAMESPACE, 'only those of this namespace')
    .action(async (flags: Partial<Flags>) => {
      // Before the first token or registrar, the API server does not know the kind.
      const tokens = await listTokens(await connectAsAdministrator(flags), flags.namespace).catch((error) => {
        if (hasStatus(error, 404)) return [];
        throw error;
      });
      printData(ls, tokens.map(summarizeToken), describe);
    });
  withExamples(ls, 'agent token ls');

  const rm = withKubeconfig(command.command('rm'))
    .description('remove a token; machines that have joined with it stay')
    .argument('<name>')
    .requiredOption(NAMESPACE, "the token's namespace")
    .action(async (name: string, flags: Flags) => {
      await removeToken(await connectAsAdministrator(flags), flags.namespace, name);
      print(`removed the token ${flags.namespace}/${name}`);
    });
  withExamples(rm, 'agent token rm east --namespace alice');
  withExamples(command, 'agent token create east --namespace alice --ttl 12h');
}

async function connectAsAdministrator({ kubeconfig }: Partial<Flags>): Promise<KubeClient> {
  return new KubeClient(await loadAdministratorEndpoint(kubeconfig));
}

function summarizeToken(token: Token): Summary {
  const { namespace, name } = token.metadata;
  const expiresAt = getExpiry(token);
  return {
    namespace,
    name,
    expires: Number.isFinite(expiresAt) ? timestamp(expiresAt) : null,
    issued: Boolean(token.status?.secretName),
  };
}

function describe(tokens: Summary[]): string {
  const rows = tokens.map(({ namespace, name, expires, issued }) => [
    namespace,
    name,
    expires ?? 'never',
    issued ? 'yes' : 'not yet',
  ]);
  return table([['NAMESPACE', 'NAME', 'EXPIRES', 'ISSUED'], ...rows]);
}
