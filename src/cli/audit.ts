import { setMaxListeners } from 'node:events';
import { type Command, Option } from 'commander';
import type { Config } from '../config/config.js';
import { type AuditResult, type AuditSource, audit, listFindings } from '../deploy/audit/audit.js';
import { readPolicy } from '../deploy/audit/policy.js';
import { readCluster, readPath } from '../deploy/audit/sources.js';
import { Deployer } from '../deploy/deployer.js';
import { UsageError, UserError } from '../errors/errors.js';
import { KubeClient } from '../kube/client.js';
import { loadKubeconfig } from '../kube/kubeconfig.js';
import { printable } from '../log/printable.js';
import { loadCommandConfig, withExamples, withSettings } from './command.js';
import { formatCount, printData, table, withJson } from './output.js';

type Threshold = 'error' | 'warning' | 'never';

export function define(command: Command): void {
  withJson(withSettings(command, '--polaris-file', '--deploy-kubeconfig', '--kubeconfig', '--namespace'))
    .argument('[path]', 'a manifest, a folder of them, or - for standard input; the live namespace unless given')
    .option('-A, --all-namespaces', 'audit the whole cluster')
    .addOption(
      new Option('--fail-on <severity>', 'exit 1 if a check of this severity, or a higher one, fails')
        .choices(['error', 'warning', 'never'])
        .default('error'),
    )
    .action(async (path: string | undefined, options: { failOn: Threshold; allNamespaces?: true }) => {
      const config = await loadCommandConfig(command);
      const policy = readPolicy(config.audit.policy);
      const source = path ? await readPath(path) : await readLive(config, options.allNamespaces);
      const result = audit(source, policy);
      printData(command, result, describe);
      if (source.problems?.length) throw new UserError(`not everything was audited:\n${source.problems.join('\n')}`);
      const { errors, warnings } = result.summary;
      if ({ error: errors, warning: errors + warnings, never: 0 }[options.failOn] > 0) process.exitCode = 1;
    });
  withExamples(
    command,
    'agent audit manifests/',
    'helm template ./chart | agent audit - --fail-on warning',
    'agent audit --deploy-kubeconfig deploy.kubeconfig --namespace alice --json',
  );
}

async function readLive({ deploy, cluster }: Config, allNamespaces = false): Promise<AuditSource> {
  const kubeconfig = deploy.kubeconfig ?? cluster.kubeconfig ?? process.env.KUBECONFIG;
  if (!kubeconfig) throw new UsageError('name a file or folder to audit, or a cluster with --deploy-kubeconfig');
  const endpoint = await loadKubeconfig(kubeconfig);
  const namespace = allNamespaces ? undefined : (cluster.namespace ?? endpoint.namespace ?? 'default');
  const { signal } = new AbortController();
  setMaxListeners(0, signal); // Every kind is listed at once.
  return readCluster(new Deployer(new KubeClient(endpoint), signal), namespace);
}

function describe({ summary, auditData }: AuditResult): string {
  const blocks = auditData.results.flatMap((workload) => {
    const rows = listFindings(workload)
      .filter(({ finding }) => !finding.success)
      .sort((a, b) => a.finding.severity.localeCompare(b.finding.severity))
      .map(({ container = '(pod)', finding }) => [`  ${finding.severity}`, container, finding.id, finding.message]);
    const { kind, namespace, name } = workload;
    return rows.length > 0 ? [`${printable(`${kind} ${namespace && `${namespace}/`}${name}`)}\n${table(rows)}`] : [];
  });
  const outcome = `${formatCount(summary.errors, 'error')}, ${formatCount(summary.warnings, 'warning')}, ${summary.successes} passed`;
  return [...blocks, `${formatCount(auditData.results.length, 'workload')}: ${outcome}`].join('\n\n');
}
