import { type Command, InvalidArgumentError, Option } from 'commander';
import { UserError } from '../errors/errors.js';
import { DEFAULT_SYSTEM_NAMESPACE } from '../join/fleet.js';
import { generateManifest } from '../join/manifest/generate.js';
import type { ManifestOptions, Toleration } from '../join/manifest/options.js';
import { printableLines } from '../log/printable.js';
import { type ControlPlaneFlags, withControlPlane } from './administration.js';
import { abortOnInterrupt, parseDurationFlag, withExamples } from './command.js';
import { warn } from './output.js';

type Pairs = Record<string, string>;

interface Flags extends ControlPlaneFlags, Omit<ManifestOptions, 'systemNamespace'> {
  label?: Pairs;
  toleration?: Toleration[];
  checkinInterval?: number;
  timeout?: number;
}

const LABEL = /^(?:[a-z\d][-a-z\d.]{0,252}\/)?[a-z\d](?:[-\w.]{0,61}[a-z\d])?=(?:[a-z\d](?:[-\w.]{0,61}[a-z\d])?)?$/i;
const TOLERATION = /^([^=:\s]*)(?:=([^=:\s]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?$/;

export function define(command: Command): void {
  command
    .requiredOption('--token <name>', 'the token, made by "agent token create"')
    .requiredOption('-n, --namespace <name>', "the token's namespace");
  withControlPlane(command)
    .option('--label <key=value>', "a label for the machine's Node and Cluster; repeatable", addLabels)
    .option('--client-id <id>', 'a unique ID for the machine; each derives its own unless given')
    .option('--checkin-interval <duration>', 'how often the machine checks in (default: 15m)', parseDurationFlag)
    .option('--timeout <duration>', 'how long to wait for the registrar (default: 1m)', parseDurationFlag)
    .optionsGroup('For a manifest that is applied to a cluster:')
    .option('--agent-namespace <name>', 'where the agent runs', DEFAULT_SYSTEM_NAMESPACE)
    .option('--image <name>', 'the image of the agent; the one that "npm run image" builds unless given')
    .addOption(
      new Option('--image-pull-policy <policy>', 'its pull policy').choices(['Always', 'IfNotPresent', 'Never']),
    )
    .option('--private-registry <prefix>', 'a registry to prefix the image name with')
    .option('--env <name=value>', 'a variable for the agent; repeatable', addPair)
    .option('--toleration <key[=value][:effect]>', "a toleration for the agent's pod; repeatable", addToleration)
    .action(async ({ caFile, label, toleration, checkinInterval, timeout, ...flags }: Flags) => {
      const signal = abortOnInterrupt();
      const manifest = await generateManifest({
        ...flags,
        ca: caFile,
        labels: label,
        tolerations: toleration,
        checkInIntervalMs: checkinInterval,
        timeoutMs: timeout,
        signal,
        warn,
      }).catch((error) => {
        throw signal.aborted ? new UserError('canceled; no manifest was written') : error;
      });
      process.stdout.write(printableLines(manifest));
    });
  withExamples(command, 'agent manifest --token east --namespace alice > join.yaml');
}

function addPair(text: string, earlier: Pairs = {}): Pairs {
  const at = text.indexOf('=');
  if (at < 1) throw new InvalidArgumentError('Write it as NAME=VALUE.');
  return { ...earlier, [text.slice(0, at)]: text.slice(at + 1) };
}

function addLabels(text: string, earlier: Pairs = {}): Pairs {
  const labels = text.split(',').map((label) => label.trim());
  if (labels.every((label) => LABEL.test(label))) return labels.reduce((all, label) => addPair(label, all), earlier);
  throw new InvalidArgumentError('Write it as KEY=VALUE, each of at most 63 letters, digits, "-", "_" and ".".');
}

function addToleration(text: string, earlier: Toleration[] = []): Toleration[] {
  const [matched, key, value, effect] = TOLERATION.exec(text) ?? [];
  if (!matched || (!key && value !== undefined)) {
    throw new InvalidArgumentError('Write it as KEY[=VALUE][:NoSchedule|PreferNoSchedule|NoExecute].');
  }
  const operator = value === undefined ? 'Exists' : 'Equal';
  return [...earlier, { key: key || undefined, operator, value, effect: effect as Toleration['effect'] }];
}
