import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { pipeline } from 'node:stream/promises';
import type { Command } from 'commander';
import { list, text } from '../config/kinds.js';
import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import { hostAndPort } from '../net/address.js';
import { allContainers, hasFinished } from '../pod-api/pod.js';
import { isOnNodeNetwork, type PodView } from '../pod-api/runner.js';
import type { ControlClient } from '../server/control/client.js';
import { untilAborted } from '../time/timers.js';
import { abortOnInterrupt, connectToAgent, parsedAs, withExamples } from './command.js';
import { print, warn } from './output.js';
import { parsePodName, selectPod, withPod } from './select-pod.js';
import { watchPods } from './watch-pods.js';

interface Mapping {
  local: number;
  remote: number;
}

export function define(command: Command): void {
  withPod(command)
    .argument('<ports...>', "each [LOCAL:]PORT, where PORT is a number or a port's name; :PORT picks a free local one")
    .option('--address <addresses>', 'where to listen', parsedAs(list(text)), ['127.0.0.1'])
    .action(async (name: string, ports: string[], options: { namespace?: string; address: string[] }) => {
      const agent = await connectToAgent(command);
      const view = selectPod(parsePodName(name, options.namespace), await agent.json<PodView[]>('/pods'));
      const mappings = ports.map((word) => parseMapping(word, view));
      checkPod(view, mappings);
      const { uid } = view.pod.metadata;
      const interrupted = abortOnInterrupt();
      for (const mapping of mappings) for (const host of options.address) await listen(agent, uid, host, mapping);
      await Promise.race([untilAborted(interrupted), failWhenEnded(agent, view)]);
    });
  withExamples(command, 'agent port-forward web 8080:80', 'agent port-forward deployment/web :http');
}

function parseMapping(word: string, { pod }: PodView): Mapping {
  const [, left, right = ''] = /^(?:(\d*):)?([\w-]+)$/.exec(word) ?? [];
  const named = allContainers(pod.spec)
    .flatMap(({ ports = [] }) => ports)
    .find(({ name }) => name === right);
  const remote = named?.containerPort ?? (/^\d+$/.test(right) ? Number(right) : 0);
  const local = left === undefined ? remote : Number(left);
  if (remote > 0 && remote <= 65_535 && local <= 65_535) return { local, remote };
  throw new UsageError(`${word} is not a port; write 8080:80, or the name of one of the pod's ports after the colon`);
}

function checkPod(view: PodView, mappings: Mapping[]): void {
  const { pod, status } = view;
  const { name } = pod.metadata;
  if (status.phase !== 'Running') {
    throw new UserError(`pod ${name} is ${status.phase}, not Running; "agent why ${name}" says why`);
  }
  // The listener would take the pod's port, and forward each connection to itself without end.
  const same = mappings.find(({ remote }) => mappings.some(({ local }) => local === remote));
  if (same && isOnNodeNetwork(view)) {
    throw new UsageError(
      `pod ${name} has this machine's address, so local port ${same.remote} is the pod's own; ` +
        `connect to it directly, or forward from a free port with :${same.remote}`,
    );
  }
}

async function listen(agent: ControlClient, uid: string, host: string, { local, remote }: Mapping): Promise<void> {
  const forward = async (client: Socket): Promise<void> => {
    client.on('error', () => {});
    try {
      const headers = { connection: 'upgrade', upgrade: 'tcp' };
      const { socket } = await agent.upgrade('/port-forward', {
        method: 'POST',
        query: { uid, port: remote },
        headers,
      });
      socket.allowHalfOpen = true;
      // Either side may hang up at any time, which closes the other.
      await pipeline(client, socket, client).catch(() => {});
    } catch (error) {
      warn(`cannot connect to port ${remote} of the pod: ${errorMessage(error)}`);
      client.destroy();
    }
  };
  const server = createServer({ allowHalfOpen: true, noDelay: true }, (client) => void forward(client));
  await once(server.listen(local, host), 'listening').catch((cause: unknown) => {
    const remedy = `choose another local port, or let :${remote} pick a free one`;
    throw new UserError(`cannot listen on ${hostAndPort(host, local)}: ${errorMessage(cause)}; ${remedy}`, { cause });
  });
  const { address, port } = server.address() as AddressInfo;
  print(`Forwarding from ${hostAndPort(address, port)} -> ${remote}`);
}

async function failWhenEnded(agent: ControlClient, { pod: { metadata } }: PodView): Promise<never> {
  for await (const views of watchPods(agent)) {
    if (views.some(({ pod, status }) => pod.metadata.uid === metadata.uid && hasFinished(status))) break;
  }
  throw new UserError(`pod ${metadata.name} has ended`);
}
