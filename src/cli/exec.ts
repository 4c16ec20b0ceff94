import { on } from 'node:events';
import type { Command } from 'commander';
import type { PodView } from '../pod-api/runner.js';
import type { ControlClient } from '../server/control/client.js';
import { remoteCommand, type Upgrader } from '../streams/client.js';
import type { ProcessStreams, TerminalSize } from '../streams/contract.js';
import { connectToAgent, withExamples } from './command.js';
import { warn } from './output.js';
import { parsePodName, selectContainer, selectPod, withPod } from './select-pod.js';

interface Options {
  namespace?: string;
  container?: string;
  stdin?: true;
  tty?: true;
}

export function define(command: Command): void {
  withPod(command)
    .argument('<command...>', 'the program and its arguments, after "--"')
    .option('-c, --container <name>', 'which container; the first unless given')
    .option('-i, --stdin', 'pass standard input to it')
    .option('-t, --tty', 'give it a terminal')
    .action(async (name: string, argv: string[], options: Options) => {
      const [agent, wanted] = [await connectToAgent(command), parsePodName(name, options.namespace)];
      const view = selectPod(wanted, await agent.json<PodView[]>('/pods'));

      const streams = selectStreams(options);
      const target = { uid: view.pod.metadata.uid, container: selectContainer(view, options.container) };
      // Keys such as Ctrl-C belong to the remote terminal.
      const isRaw = streams.tty && streams.stdin !== undefined;
      if (isRaw) process.stdin.setRawMode(true);
      try {
        process.exitCode = await execInContainer(agent, target, argv, streams);
      } finally {
        if (isRaw) process.stdin.setRawMode(false);
      }
    });
  withExamples(command, 'agent exec web -- cat /etc/hosts', 'agent exec -it web -- sh');
}

/** Runs a command on `streams`, and resolves with its exit code. */
export function execInContainer(
  agent: ControlClient,
  target: { uid: string; container: string },
  command: string[],
  streams: ProcessStreams,
): Promise<number> {
  const query = { ...target, command, input: streams.stdin && 1, output: 1, error: 1, tty: Number(streams.tty) };
  const upgrade: Upgrader = async (headers, signal) => {
    const { socket } = await agent.upgrade('/exec', { method: 'POST', query, headers, signal });
    return { socket, head: Buffer.alloc(0) };
  };
  return remoteCommand(upgrade, streams, new AbortController().signal);
}

function selectStreams(options: Options): ProcessStreams {
  const { stdout, stderr } = process;
  const stdin = options.stdin && process.stdin;
  const tty = options.tty === true && (!stdin || stdin.isTTY === true);
  if (options.tty && !tty) warn('standard input is not a terminal, so the command gets none');
  return { stdin, stdout, stderr, tty, resizes: tty && stdout.isTTY ? watchWindowSize() : undefined };
}

async function* watchWindowSize(): AsyncGenerator<TerminalSize> {
  const resizes = on(process.stdout, 'resize');
  do yield { width: process.stdout.columns, height: process.stdout.rows };
  while (!(await resizes.next()).done);
}
