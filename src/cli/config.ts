import type { Command } from 'commander';
import { refuseKusciaContainerd } from '../config/kuscia/containerd.js';
import { sections } from '../config/sections.js';
import { toJsonSchema } from '../config/setting.js';
import { printable } from '../log/printable.js';
import { loadCommandConfig, withExamples, withSettings } from './command.js';
import { print, printJson } from './output.js';

export function define(command: Command): void {
  withExamples(command, 'agent config check --config skiff.yaml', 'agent config schema > skiff.schema.json');

  const check = command.command('check').description('read the configuration as "agent run" would, and name any fault');
  withExamples(withSettings(check), 'agent config check --config skiff.yaml').action(async () => {
    const { node, rootDir, runtime, domain } = await loadCommandConfig(check);
    refuseKusciaContainerd({ runtime, domain });
    for (const warning of domain?.warnings ?? []) print(`warning: ${printable(warning)}`);
    print(`The configuration is valid: node ${node.name}, runtime ${runtime.kind}, root folder ${rootDir}.`);
  });

  const schema = command.command('schema').description("print the JSON Schema of Skiff's configuration file");
  withExamples(schema, 'agent config schema > skiff.schema.json').action(() =>
    printJson({ $schema: 'http://json-schema.org/draft-07/schema#', title: 'Skiff', ...toJsonSchema(sections) }),
  );
}
