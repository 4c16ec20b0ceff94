import { constants } from 'node:os';
import { type Command, Option } from 'commander';
import type { Config } from '../config/config.js';
import { UsageError } from '../errors/errors.js';
import { formatDuration } from '../time/duration.js';
import { sleep } from '../time/timers.js';
import {
  abortOnInterrupt,
  collectLists,
  loadCommandConfig,
  parseDurationFlag,
  withExamples,
  withSettings,
} from './command.js';
import { RUNTIME_FLAGS } from './local-node.js';
import { playAttached } from './play/attached.js';
import { BACKGROUND_VARIABLE } from './play/connection.js';
import { readInputs } from './play/inputs.js';
import { Screen } from './play/screen.js';

const NODE_FLAGS = [...RUNTIME_FLAGS, '--namespace', '--node-name', '--node-ip', '--cluster-dns', '--log-level'];
/** As with timeout(1). */
const TIMED_OUT = 124;

interface Options {
  detach?: true;
  down?: true;
  all?: true;
  replace?: true;
  dryRun?: true;
  timeout?: number;
  skip?: string[];
  quiet?: true;
  logLevel?: string;
}

export function define(command: Command): void {
  command
    .argument('[manifests...]', 'files, folders or kustomizations, or - for standard input')
    .option('-d, --detach', 'leave it running, and return once its pods are ready')
    .addOption(
      new Option('--down', 'remove what -d has left of these manifests; claims stay').conflicts([
        'detach',
        'replace',
        'dryRun',
      ]),
    )
    .option('--all', 'with --down, remove all that -d has left')
    .option('--replace', 'replace what -d has left of these manifests')
    .option('--dry-run', 'check the manifests and list what they would run')
    .option('--timeout <duration>', 'give up after 90s or 5m, with exit code 124', (word) =>
      parseDurationFlag(word.replace(/^\d+$/, '$&s')),
    )
    .option('--skip <kinds>', 'leave out objects of these kinds, such as Ingress (repeatable)', collectLists)
    .option('-q, --quiet', "print only the pods' output, warnings and failures")
    // kubectl's spelling.
    .addOption(new Option('--dry-run=client').hideHelp().implies({ dryRun: true }));
  withSettings(command, ...NODE_FLAGS).action(async (paths: string[], options: Options) => {
    const config = await loadCommandConfig(command);
    if (process.env[BACKGROUND_VARIABLE]) return (await import('./play/background.js')).serveInBackground(config);
    if (options.all ? !options.down || paths.length > 0 : paths.length === 0) {
      throw new UsageError('name a file or a folder, or - for standard input; only "--down --all" needs none');
    }
    process.exitCode = await play(config, paths, options);
  });
  withExamples(
    command,
    'agent play job.yaml',
    'helm template ./chart | agent play -',
    'agent play -d app.yaml',
    'agent play --down app.yaml',
  );
}

/** Resolves with the command's exit code. */
async function play(config: Config, paths: string[], options: Options): Promise<number> {
  const { skip = [], timeout, down, detach, replace = false, dryRun } = options;
  const inputs = { namespace: config.cluster.namespace, skip, ignoresUnsupported: down === true };
  const { objects, warnings } = await readInputs(paths, inputs);
  const screen = new Screen(objects, options.quiet === true);
  if (!down) for (const sentence of warnings) screen.say('warning', sentence);
  if (dryRun) return (await import('./play/dry-run.js')).describePlay(objects, config, screen);

  const cancelled = watchCancellation(timeout);
  const node = { config, screen, cancelled, verbose: options.logLevel !== undefined };
  const keys = options.all ? undefined : objects.map(({ key }) => key);
  try {
    if (detach)
      return await (await import('./play/detached.js')).playDetached(node, objects, { replaces: replace, timeout });
    if (down || replace) await (await import('./play/detached.js')).takeDown(node, keys, down === true);
    return down ? 0 : await playAttached(node, objects);
  } catch (error) {
    if (!cancelled.aborted) throw error;
    if (cancelled.reason !== 'timeout') return 128 + constants.signals[cancelled.reason as NodeJS.Signals];
    screen.say('failure', `timed out after ${formatDuration(timeout ?? 0)}`);
    return TIMED_OUT;
  }
}

/** The pods must be stopped also when the terminal is closed, or the reader of the output goes away. */
function watchCancellation(timeoutMs: number | undefined): AbortSignal {
  const controller = new AbortController();
  const interrupted = abortOnInterrupt();
  interrupted.addEventListener('abort', () => controller.abort(interrupted.reason));
  process.once('SIGHUP', (name) => controller.abort(name));
  process.stdout.removeAllListeners('error').on('error', () => controller.abort('SIGPIPE'));
  if (timeoutMs) void sleep(timeoutMs).then(() => controller.abort('timeout'));
  return controller.signal;
}
