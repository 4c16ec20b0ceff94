import type { Duplex } from 'node:stream';
import { errorMessage } from '../../errors/errors.js';
import { allStatuses } from '../../pod-api/pod.js';
import type { PodView, Target } from '../../pod-api/runner.js';
import { parseWantedStreams } from '../../streams/command-protocol.js';
import type { Run } from '../../streams/command-server.js';
import { HttpError } from './errors.js';
import { findPod, type KubeletRequest, type ServedNode } from './route.js';

export function exec(call: KubeletRequest, socket: Duplex, head: Buffer, served: ServedNode): Promise<void> {
  const [target, command] = [findRunningContainer(call, served), call.query.getAll('command')];
  if (command.length === 0) throw new HttpError(400, 'you must specify a command');
  return serveCommand(call, socket, head, 'error executing command in container', (streams, signal) =>
    served.pods().exec(target, command, streams, signal),
  );
}

export function attach(call: KubeletRequest, socket: Duplex, head: Buffer, served: ServedNode): Promise<void> {
  const target = findRunningContainer(call, served);
  return serveCommand(call, socket, head, 'error attaching to container', async (streams, signal) => {
    await served.pods().attach(target, streams, signal);
    return 0;
  });
}

export async function portForward(
  call: KubeletRequest,
  socket: Duplex,
  head: Buffer,
  served: ServedNode,
): Promise<void> {
  const { uid } = findEnterablePod(call, served).pod.metadata;
  const { servePortForward } = await import('../../streams/forward-server.js');
  await servePortForward(call.request, socket, head, (port) => served.pods().dial(uid, port));
}

async function serveCommand(
  call: KubeletRequest,
  socket: Duplex,
  head: Buffer,
  failure: string,
  run: Run,
): Promise<void> {
  const wanted = parseWantedStreams(call.query);
  if (!wanted.stdin && !wanted.stdout && !wanted.stderr) {
    throw new HttpError(400, 'you must specify at least 1 of stdin, stdout, stderr');
  }
  const { serveRemoteCommand } = await import('../../streams/command-server.js');
  await serveRemoteCommand(call.request, socket, head, wanted, (streams, signal) =>
    run(streams, signal).catch((cause: unknown) => {
      throw new Error(`Internal error occurred: ${failure}: ${errorMessage(cause)}`, { cause });
    }),
  );
}

function findEnterablePod({ params }: KubeletRequest, served: ServedNode): PodView {
  const view = findPod(params, served);
  if (!view) throw new HttpError(404, 'pod does not exist');
  served.pods().checkAccess(view.pod.metadata.uid, 'exec');
  return view;
}

function findRunningContainer(call: KubeletRequest, served: ServedNode): Target {
  const { pod, status } = findEnterablePod(call, served);
  const { container = '' } = call.params;
  if (!allStatuses(status).some(({ name, state }) => name === container && state?.running)) {
    throw new HttpError(500, `container not found ("${container}")`);
  }
  return { podUid: pod.metadata.uid, container };
}
