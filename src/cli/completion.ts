import { Argument, type Command } from 'commander';
import { withExamples } from './command.js';
import { print } from './output.js';

/** What may be typed after some words, such as `['image', 'load']`. */
interface CommandPath {
  path: string[];
  words: string[];
  flags: string[];
}

const SHELLS = {
  bash: renderBashScript,
  zsh: (paths: CommandPath[]) => `autoload -U +X bashcompinit && bashcompinit\n${renderBashScript(paths)}`,
  fish: renderFishScript,
};

export function define(command: Command, wholeProgram: () => Promise<Command>): void {
  command.addArgument(new Argument('<shell>').choices(Object.keys(SHELLS)));
  withExamples(command, 'source <(agent completion bash)', 'agent completion fish | source');
  command.action(async (shell: keyof typeof SHELLS) => print(SHELLS[shell](listCommandPaths(await wholeProgram()))));
}

function listCommandPaths(command: Command, path: string[] = []): CommandPath[] {
  const help = command.createHelp();
  const commands = help.visibleCommands(command);
  const options = [...help.visibleOptions(command), ...help.visibleGlobalOptions(command)];
  const entry = {
    path,
    words: [...commands.map((child) => child.name()), ...(command.registeredArguments[0]?.argChoices ?? [])],
    flags: [...new Set(options.flatMap(({ long }) => long ?? []))],
  };
  return [entry, ...commands.flatMap((child) => listCommandPaths(child, [...path, child.name()]))];
}

function renderBashScript(paths: CommandPath[]): string {
  const formatKey = ({ path }: CommandPath): string => ['agent', ...path].join('/');
  return `_skiff_agent() {
  local at=agent word words flags current=\${COMP_WORDS[COMP_CWORD]}
  for word in "\${COMP_WORDS[@]:0:$COMP_CWORD}"; do
    case $at/$word in ${paths.slice(1).map(formatKey).join('|')}) at=$at/$word ;; esac
  done
  case $at in
${paths.map((entry) => `    ${formatKey(entry)}) words='${entry.words.join(' ')}' flags='${entry.flags.join(' ')}' ;;`).join('\n')}
  esac
  case \${COMP_WORDS[COMP_CWORD - 1]} in --root-dir | --config) words= ;; esac
  case $current in -*) words=$flags ;; esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _skiff_agent agent`;
}

function renderFishScript(paths: CommandPath[]): string {
  const lines = paths.flatMap(({ path, words, flags }) => {
    const here = path.map((word) => `-n '__fish_seen_subcommand_from ${word}'`);
    const choices = words.join(' ');
    return [
      [...here, ...flags.map((flag) => `-l ${flag.slice(2)}`)],
      ...(choices ? [[...here, `-n 'not __fish_seen_subcommand_from ${choices}'`, `-f -a '${choices}'`]] : []),
    ];
  });
  return lines.map((parts) => `complete -c agent ${parts.join(' ')}`).join('\n');
}
