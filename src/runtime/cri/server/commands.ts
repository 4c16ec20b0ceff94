import type { WantedStreams } from '../../../streams/command-protocol.js';
import { type Run, serveRemoteCommand } from '../../../streams/command-server.js';
import { servePortForward } from '../../../streams/forward-server.js';
import { type Runtime, RuntimeError } from '../../contract.js';
import { type Handlers, requireById } from './handlers.js';
import type { StreamingServer } from './streaming.js';

type Calls = 'ExecSync' | 'Exec' | 'Attach' | 'PortForward';

/** Of each stream: both together must fit in one message, with room for the rest of it. */
const MAX_OUTPUT_BYTES = 8 * 2 ** 20 - 1024;

export function commandHandlers(runtime: Runtime, streaming: StreamingServer): Handlers<Calls> {
  const runningId = async (containerId: string): Promise<string> => {
    const { id, state } = requireById(await runtime.listContainers(), containerId, 'container');
    if (state.is !== 'running') throw new RuntimeError('WrongState', `container ${id} is ${state.is}, not running`);
    return id;
  };
  const offer = (kind: string, wanted: WantedStreams, run: Run): { url: string } => {
    checkStreams(wanted);
    return { url: streaming.offer(kind, (...upgrade) => serveRemoteCommand(...upgrade, wanted, run)) };
  };

  return {
    async ExecSync({ containerId, cmd, timeout }, signal) {
      checkCommand(cmd);
      const { exitCode, stdout, stderr } = await runtime.run(
        await runningId(containerId),
        cmd,
        Math.max(timeout, 0),
        signal,
      );
      return { exitCode, stdout: stdout.subarray(0, MAX_OUTPUT_BYTES), stderr: stderr.subarray(0, MAX_OUTPUT_BYTES) };
    },
    async Exec({ containerId, cmd, ...wanted }) {
      checkCommand(cmd);
      const id = await runningId(containerId);
      return offer('exec', wanted, (streams, signal) => runtime.exec(id, cmd, streams, signal));
    },
    async Attach({ containerId, ...wanted }) {
      const id = await runningId(containerId);
      return offer('attach', wanted, (streams, signal) => runtime.attach(id, streams, signal).then(() => 0));
    },
    async PortForward({ podSandboxId, port: ports }) {
      const { id, ready } = requireById(await runtime.listSandboxes(), podSandboxId, 'sandbox');
      if (!ready) throw new RuntimeError('WrongState', `sandbox ${id} has stopped`);
      const dial = (port: number): ReturnType<Runtime['dial']> => runtime.dial(id, port);
      return { url: streaming.offer('portforward', (...upgrade) => servePortForward(...upgrade, dial, ports)) };
    },
  };
}

function checkCommand(command: string[]): void {
  if (command.length === 0) throw new RuntimeError('Invalid', 'the request names no command');
}

function checkStreams({ stdin, stdout, stderr, tty }: WantedStreams): void {
  if (tty && stderr) throw new RuntimeError('Invalid', 'a terminal has no stderr of its own; ask for only one of them');
  if (!stdin && !stdout && !stderr)
    throw new RuntimeError('Invalid', 'ask for at least one of stdin, stdout and stderr');
}
