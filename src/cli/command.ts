// What the files of commands share.
import { type Command, InvalidArgumentError, Option } from 'commander';
import { type Config, type ConfigSources, loadConfig } from '../config/config.js';
import { flags } from '../config/flags.js';
import { duration, type Kind } from '../config/kinds.js';
import { errorMessage } from '../errors/errors.js';
import type { ControlClient } from '../server/control/client.js';

/** Ends a command's help with examples. Every command has at least one. */
export function withExamples(command: Command, ...examples: string[]): Command {
  const heading = examples.length > 1 ? 'Examples' : 'Example';
  return command.addHelpText('after', `\n${heading}:\n${examples.map((line) => `  ${line}`).join('\n')}`);
}

/** The flag of a setting. Its value reaches {@link loadCommandConfig}. */
class SettingOption extends Option {}

/** The flags that most nodes need. Help shows them first, and the rest by their sections of the configuration. */
const USUAL_FLAGS =
  '--manifests --kubeconfig --join --git-url --runtime --node-name --node-ip --cluster-dns --client-ca-file --log-level'.split(
    ' ',
  );

/** Gives a command the flags of the settings named (`'--node-ip'`), or of all. */
export function withSettings(command: Command, ...names: string[]): Command {
  const usual = USUAL_FLAGS.flatMap((wanted) => flags.filter(({ name }) => name === wanted));
  const inSections = flags.filter(({ path }) => path.length > 1);
  for (const { name, usage, path, setting } of new Set([...usual, ...inSections, ...flags])) {
    if (name === '--root-dir' || (names.length > 0 && !names.includes(name))) continue;
    const preset = setting.options.default;
    const shown = typeof preset === 'string' || typeof preset === 'number' ? ` (default: ${preset})` : '';
    const option = new SettingOption(usage, setting.about + shown);
    if (names.length === 0 && USUAL_FLAGS.includes(name)) option.helpGroup('Usual settings:');
    else if (names.length === 0 && path.length > 1) option.helpGroup(`Settings of ${path[0]}:`);
    if (['array', 'object'].includes(String(setting.kind.schema.type))) {
      option.argParser((word, earlier?: string) => (earlier ? `${earlier},${word}` : word));
    }
    command.addOption(option);
  }
  return command;
}

/** The configuration that a command was called with: its flags over the environment over the file. */
export function loadCommandConfig(command: Command): Promise<Config> {
  return loadConfig(getConfigSources(command));
}

export function getConfigSources(command: Command): ConfigSources {
  const values = command.optsWithGlobals<Record<string, string | true | undefined>>();
  const given: Record<string, string> = {};
  if (values.rootDir !== undefined) given['--root-dir'] = String(values.rootDir);
  for (const option of command.options) {
    const value = values[option.attributeName()];
    if (option instanceof SettingOption && value !== undefined) given[`--${option.name()}`] = String(value);
  }
  return { flags: given, env: process.env, file: values.config?.toString(), findsNode: true };
}

/** Aborts at the first SIGINT or SIGTERM, with the signal's name as its reason. A second one ends the process. */
export function abortOnInterrupt(): AbortSignal {
  const controller = new AbortController();
  const interrupt = (name: NodeJS.Signals): void => {
    process.off('SIGINT', interrupt).off('SIGTERM', interrupt);
    controller.abort(name);
  };
  process.on('SIGINT', interrupt).on('SIGTERM', interrupt);
  return controller.signal;
}

/** The agent that runs on the command's root folder. */
export async function connectToAgent(command: Command): Promise<ControlClient> {
  const [{ ControlClient }, { rootDir }] = await Promise.all([
    import('../server/control/client.js'),
    loadCommandConfig(command),
  ]);
  return new ControlClient(rootDir);
}

/** Reads a flag's value as the configuration would. */
export function parsedAs<T>(kind: Kind<T>): (word: string) => T {
  return (word) => {
    try {
      return kind.read(word, { path: [], folder: '.' });
    } catch (error) {
      throw new InvalidArgumentError(`It ${errorMessage(error)}.`);
    }
  };
}

/** Reads a flag's value as milliseconds. */
export const parseDurationFlag = parsedAs(duration);

/** Collects the values of a flag that may be repeated. */
export function collectValues(value: string, earlier: string[] = []): string[] {
  return [...earlier, value];
}

/** Like {@link collectValues}, where each value may also be a list with commas. */
export function collectLists(list: string, earlier: string[] = []): string[] {
  return [...earlier, ...list.split(',').map((value) => value.trim())];
}
