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
  bash: bashScript,
  zsh: (stops: CommandPath[]) => `autoload -U +X bashcompinit && bashcompinit\n${bashScript(stops)}`,
  fish: fishScript,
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
  const stop = {
    path,
    words: [...commands.map((child) => child.name()), ...(command.registeredArguments[0]?.argChoices ?? [])],
    flags: [...new Set(options.flatMap(({ long }) => long ?? []))],
  };
  return [stop, ...commands.flatMap((child) => listCommandPaths(child, [...path, child.name()]))];
}

function bashScript(stops: CommandPath[]): string {
  const formatKey = ({ path }: CommandPath): string => ['agent', ...path].join('/');
  return `_skiff_agent() {
  local at=agent word words flags current=\${COMP_WORDS[COMP_CWORD]}
  for word in "\${COMP_WORDS[@]:0:$COMP_CWORD}"; do
    case $at/$word in ${stops.slice(1).map(formatKey).join('|')}) at=$at/$word ;; esac
  done
  case $at in
${stops.map((stop) => `    ${formatKey(stop)}) words='${stop.words.join(' ')}' flags='${stop.flags.join(' ')}' ;;`).join('\n')}
  esac
  case \${COMP_WORDS[COMP_CWORD - 1]} in --root-dir | --config) words= ;; esac
  case $current in -*) words=$flags ;; esac
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _skiff_agent agent`;
}

function fishScript(stops: CommandPath[]): string {
  const lines = stops.flatMap(({ path, words, flags }) => {
    const here = path.map((word) => `-n '__fish_seen_subcommand_from ${word}'`);
    const choices = words.join(' ');
    return [
      [...here, ...flags.map((flag) => `-l ${flag.slice(2)}`)],
      ...(choices ? [[...here, `-n 'not __fish_seen_subcommand_from ${choices}'`, `-f -a '${choices}'`]] : []),
    ];
  });
  return lines.map((parts) => `complete -c agent ${parts.join(' ')}`).join('\n');
}
