import { Command } from 'commander';
import { withExamples } from './command.js';
import { exitAfter } from './exit.js';

/** A command's file exports `define`, which gives the command its arguments, flags, examples and action. */
type Loader = () => Promise<{ define(command: Command): void }>;

/** Every command, in the order of the help. A command's file is loaded only when it is called. */
const COMMANDS: [name: string, summary: string, load: Loader][] = [
  ['config', 'check the configuration, or print its JSON Schema', () => import('./config.js')],
];

export function main(argv: string[]): Promise<never> {
  return exitAfter(() => createProgram().parseAsync(argv));
}

export function createProgram(): Command {
  const program = new Command('agent')
    .description('Skiff makes this machine a Kubernetes node.')
    .option('--root-dir <dir>', 'the folder under which the node keeps everything')
    .option('--config <file>', "Skiff's configuration file, or a kuscia.yaml")
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text, write) => write(text.replace(/^error:/, 'agent:')) })
    .showHelpAfterError('Add --help to see the usage and an example.')
    .helpCommand(false)
    .exitOverride()
    .hook('preSubcommand', (_, command) => defineCommand(command));
  for (const [name, summary] of COMMANDS) program.command(name).description(summary);
  return withExamples(program, 'agent play pod.yaml', 'agent run --kubeconfig node.kubeconfig');
}

/** Loads the file of one of the program's commands, which until then has only a name and a summary. */
export async function defineCommand(command: Command): Promise<void> {
  const [, , load] = COMMANDS.find(([name]) => name === command.name()) ?? [];
  (await load?.())?.define(command);
}
