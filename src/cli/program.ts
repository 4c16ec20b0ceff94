import { Command, type CommandOptions } from 'commander';
import { packageVersion } from '../host/package.js';
import { printableLines } from '../log/printable.js';
import { withExamples } from './command.js';
import { exitAfter } from './exit.js';
import { translateSpelling } from './spellings.js';
import { getImpliedArguments } from './tool-links.js';

/** A command's file exports `define`, which gives the command its arguments, flags, examples and action. */
type Loader = () => Promise<{ define(command: Command, wholeProgram: () => Promise<Command>): void }>;

/** Every command, in the order of the help. A command's file is loaded only when it is called. */
const COMMANDS: [name: string, summary: string, load: Loader, options?: CommandOptions & { aliases?: string[] }][] = [
  ['run', 'run the node until SIGTERM; its pods go on without it', () => import('./run.js')],
  ['kubelet', "run the node in kubelet's place, on its flags and files", () => import('./kubelet.js')],
  ['play', 'run manifests to their end and print their output', () => import('./play.js')],
  ['pods', "list this node's pods", () => import('./pods.js')],
  ['logs', "print a container's output, also after its pod is gone", () => import('./logs.js')],
  ['exec', 'run a command in a container', () => import('./exec.js')],
  ['cp', 'copy files to or from a container', () => import('./cp.js')],
  ['port-forward', "reach a pod's ports from this machine", () => import('./port-forward.js')],
  ['events', "list what has happened to this node's pods", () => import('./events.js')],
  ['stop', 'stop pods, also while no agent runs', () => import('./stop.js')],
  ['restart', 'replace pods of a folder or of git with new ones', () => import('./restart.js')],
  ['why', 'say what a pod waits for or died of, and what to do', () => import('./why.js')],
  ['approvals', 'list what waits for approval, and what is approved', () => import('./approvals/list.js')],
  ['approve', 'look at an app, and let it run on a sealed node', () => import('./approvals/approve.js')],
  ['revoke', 'end an approval', () => import('./approvals/revoke.js')],
  ['receipts', 'list, show and verify the signed records of what ran', () => import('./receipts/command.js')],
  ['top', "watch the node's and its pods' processor, memory and state", () => import('./top.js')],
  ['meta', 'show what this node is, runs and uses', () => import('./meta.js')],
  ['status', "show the state of the running agent's modules", () => import('./status.js')],
  ['doctor', 'check what this machine allows, and what would allow more', () => import('./doctor.js')],
  ['audit', 'check workloads for risky and missing settings', () => import('./audit.js')],
  ['reload', 'apply a changed configuration or kubeconfig now', () => import('./reload.js')],
  ['log-level', "show or change the running agent's log levels", () => import('./log-level.js')],
  ['lock', 'show the machine lock, or run a command under it', () => import('./lock.js')],
  ['profile', 'take a CPU or heap profile of the running agent', () => import('./profile.js')],
  ['image', 'load, pull, list, save and remove images', () => import('./image/command.js'), { aliases: ['images'] }],
  ['claims', 'list and delete the volume claims of manifests', () => import('./claims.js')],
  ['cri', 'serve the process runtime to kubelet or crictl', () => import('./cri.js')],
  ['token', 'create, list and remove the tokens with which machines join', () => import('./token.js')],
  ['manifest', 'print the file with which a machine joins', () => import('./manifest.js')],
  ['registrar', 'issue credentials to joining machines; runs beside the control plane', () => import('./registrar.js')],
  ['config', 'check the configuration, or print its JSON Schema', () => import('./config.js')],
  ['version', 'print the version of this command and of the running agent', () => import('./version.js')],
  ['completion', 'print the completion script of a shell', () => import('./completion.js')],
  [
    'post-render',
    "label a chart's objects; helm runs it for the agent",
    () => import('./post-render.js'),
    { hidden: true },
  ],
];

export function main([, path = '', ...args]: string[]): Promise<never> {
  // Commander's own help command would describe a command before its file is loaded.
  const words = [...getImpliedArguments(path), ...(args[0] === 'help' ? [...args.slice(1), '--help'] : args)];
  return exitAfter(() =>
    createProgram().parseAsync(shieldKubeletFlags(words) ?? translateSpelling(words), { from: 'user' }),
  );
}

/** kubelet has a `--config`, a `--root-dir` and a `--version` of its own, which the program must not take. */
function shieldKubeletFlags(words: string[]): string[] | undefined {
  const isForKubelet = words[0] === 'kubelet' && !words.includes('--help') && !words.includes('-h');
  return isForKubelet ? words.toSpliced(1, 0, '--') : undefined;
}

/** The program with every command loaded, for those that describe it. */
export async function loadAllCommands(): Promise<Command> {
  const program = createProgram();
  await Promise.all(program.commands.map(defineCommand));
  return program;
}

function createProgram(): Command {
  const program = new Command('agent')
    .description('Skiff makes this machine a Kubernetes node.')
    .option('--root-dir <dir>', 'the folder under which the node keeps everything')
    .option('--config <file>', "Skiff's configuration file, or a kuscia.yaml")
    .version(packageVersion(), '--version', "print Skiff's version")
    .configureHelp({ showGlobalOptions: true })
    .configureOutput({ outputError: (text, write) => write(printableLines(text.replace(/^error:/, 'agent:'))) })
    .showHelpAfterError('Add --help to see the usage and an example.')
    .helpCommand(false)
    .exitOverride()
    .hook('preSubcommand', (_, command) => defineCommand(command));
  for (const [name, summary, , options] of COMMANDS) {
    program
      .command(name, options)
      .description(summary)
      .aliases(options?.aliases ?? []);
  }
  return withExamples(program, 'agent play pod.yaml', 'agent run --kubeconfig node.kubeconfig');
}

/** Loads the file of one of the program's commands, which until then has only a name and a summary. */
async function defineCommand(command: Command): Promise<void> {
  const [, , load] = COMMANDS.find(([name]) => name === command.name()) ?? [];
  (await load?.())?.define(command, loadAllCommands);
}
