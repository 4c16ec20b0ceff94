import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Command } from 'commander';
import type { Config } from '../config/config.js';
import { refuseKusciaContainerd } from '../config/kuscia/containerd.js';
import { findUnusablePaths } from '../config/missing-files.js';
import { sections } from '../config/sections.js';
import { toJsonSchema } from '../config/setting.js';
import { UserError } from '../errors/errors.js';
import { loadKubeconfig } from '../kube/kubeconfig.js';
import { printable } from '../log/printable.js';
import { loadCommandConfig, withExamples, withSettings } from './command.js';
import { print, printJson } from './output.js';

export function define(command: Command): void {
  withExamples(command, 'agent config check --config skiff.yaml', 'agent config schema > skiff.schema.json');

  const check = command.command('check').description('read the configuration as "agent run" would, and name any fault');
  withExamples(withSettings(check), 'agent config check --config skiff.yaml').action(async () => {
    const config = await loadCommandConfig(check);
    const { node, rootDir, runtime, domain } = config;
    refuseKusciaContainerd({ runtime, domain });
    for (const warning of domain?.warnings ?? []) print(`warning: ${printable(warning)}`);
    await checkFiles(config);
    print(`The configuration is valid: node ${node.name}, runtime ${runtime.kind}, root folder ${rootDir}.`);
  });

  const schema = command.command('schema').description("print the JSON Schema of Skiff's configuration file");
  withExamples(schema, 'agent config schema > skiff.schema.json').action(() =>
    printJson({ $schema: 'http://json-schema.org/draft-07/schema#', title: 'Skiff', ...toJsonSchema(sections) }),
  );
}

async function checkFiles(given: Config): Promise<void> {
  const kuscias = join(given.rootDir, 'etc/kubeconfig');
  const isAwaited = given.domain && given.cluster.kubeconfig === kuscias && !existsSync(kuscias);
  if (isAwaited) print(`warning: ${printable(kuscias)} does not exist yet; Kuscia writes it when it starts`);
  const config = isAwaited ? { ...given, cluster: { ...given.cluster, kubeconfig: undefined } } : given;
  const faults = findUnusablePaths(config);
  if (faults.length > 0) {
    throw new UserError(['the configuration names files or folders that cannot be used:', ...faults].join('\n  '));
  }
  for (const { kubeconfig } of [config.cluster, config.deploy, config.forward]) {
    if (kubeconfig) await loadKubeconfig(kubeconfig);
  }
}
