// The commands that answer on a side channel.
import { PassThrough } from 'node:stream';
import { finished } from 'node:stream/promises';
import * as v from 'valibot';
import { errorMessage, UserError } from '../../../errors/errors.js';
import { sleep, untilAborted } from '../../../time/timers.js';
import { Name, OptionalText } from '../../helm/request.js';
import { runTool } from '../../program.js';
import type { AgentLog } from '../agent-log.js';
import { createInputStream, createOutputStream, createTextOutputStream, type Redial, withChannel } from '../channel.js';
import { getCluster, type Link } from '../context.js';
import { type CommandContext, type Handlers, requireNamespace } from '../dispatcher.js';
import { requirePermission } from '../permissions.js';
import type { ContainerAccess, PodAccess } from '../pod-access.js';
import type { PlatformSocket } from '../socket.js';

export interface StreamOptions {
  pods: PodAccess;
  agentLog: AgentLog;
  kubectl: string;
  /** For kubectl's cache. */
  folder: string;
}

const ContainerRequest = v.object({
  namespace: OptionalText,
  podName: Name,
  containerName: OptionalText,
  instanceId: OptionalText,
  previous: v.nullish(v.boolean(), false),
});
const DescribeRequest = v.object({
  namespace: OptionalText,
  // kubectl reads commas and slashes here as lists and paths.
  kind: v.pipe(v.string(), v.regex(/^[^,/\s]+$/, 'must be one kind')),
  name: v.pipe(v.string(), v.regex(/^[^,/]+$/, 'must be one name')),
});

const LOG_FRAME_BYTES = 524_288;
const SHELL_FRAME_BYTES = 1024;
const LOG_TAIL_LINES = 500;
/** The platform closes the reader's end with the channel, so it is given time to pass on the last lines. */
const LINGER_MS = 5000;
/** Only the replica of the platform that asked for a download accepts it, and a load balancer picks any. */
const DOWNLOAD_REDIAL: Redial = { tries: 21, initialMs: 50, maxMs: 1000, factor: 1.2 };
const DESCRIBE_TIMEOUT_MS = 60_000;

export function streamCommands(link: Link, options: StreamOptions): Handlers {
  const { address, signal } = link;
  const open = (call: CommandContext, use: 'log' | 'exec'): Promise<ContainerAccess> => {
    const request = call.read(ContainerRequest);
    return options.pods.open({ ...request, namespace: requireNamespace(call, request.namespace) }, use);
  };
  return {
    kubernetes_get_logs: {
      permission: 'logs',
      async run(call): Promise<void> {
        const container = await open(call, 'log');
        await withChannel(address.channel('agent_log', call.key), signal, async (channel) => {
          const out = createOutputStream(channel, LOG_FRAME_BYTES);
          channel.listen();
          await container.logs({ follow: true, tailLines: LOG_TAIL_LINES }, out, channel.closed);
          await finished(out.end());
          await sleep(LINGER_MS, channel.closed);
        });
      },
    },
    kubernetes_download_logs: {
      permission: 'logs',
      async run(call): Promise<void> {
        const container = await open(call, 'log');
        const { instanceId, previous } = call.read(ContainerRequest);
        const send = async (channel: PlatformSocket): Promise<void> => {
          const out = createOutputStream(channel, LOG_FRAME_BYTES);
          channel.listen();
          await container.logs({ previous }, out, channel.closed);
          await finished(out.end());
        };
        await withChannel(
          address.channel('agent_download_log', call.key, { instanceId }),
          signal,
          send,
          DOWNLOAD_REDIAL,
        );
      },
    },
    agent_get_logs: {
      permission: 'agent-log',
      run: (call) =>
        withChannel(address.channel('agent_log', call.key), signal, async (channel) => {
          channel.listen();
          const stop = options.agentLog.follow(createOutputStream(channel, LOG_FRAME_BYTES));
          await untilAborted(channel.closed);
          stop();
        }),
    },
    kubernetes_exec: {
      permission: 'exec',
      async run(call): Promise<void> {
        const container = await open(call, 'exec');
        if (container.hasEnded) throw new UserError('the pod has finished, so no shell can be opened in it');
        const shell = await findShell(container, signal);
        await withChannel(address.channel('agent_exec', call.key), signal, async (channel) => {
          const stdout = createTextOutputStream(channel, SHELL_FRAME_BYTES);
          await container.exec([shell], { stdin: createInputStream(channel), stdout, tty: true }, channel.closed);
          await finished(stdout.end());
        });
      },
    },
    resource_describe: {
      permission: 'describe',
      async run(call): Promise<void> {
        const answer = (payload: string): Buffer => link.outbox.encode({ type: call.type, key: call.key, payload });
        const frame = await describe(link, options, call)
          .then(answer)
          .catch((error) => answer(errorMessage(error)));
        await withChannel(address.channel('agent_describe', call.key), signal, (channel) =>
          channel.send(frame, 'text'),
        );
      },
    },
  };
}

/** Each is tried without the user's input, so that none of it is lost to a shell that is not there. */
async function findShell(container: ContainerAccess, signal: AbortSignal): Promise<string> {
  let cause = '';
  for (const shell of ['bash', 'sh']) {
    const stdout = new PassThrough().resume();
    const outcome = await container.exec([shell, '-c', ':'], { stdout, tty: false }, signal).catch(errorMessage);
    if (outcome === 0) return shell;
    cause = typeof outcome === 'number' ? `exit code ${outcome}` : outcome;
  }
  throw new UserError(`neither bash nor sh runs in the container: ${cause}`);
}

async function describe(link: Link, { kubectl, folder }: StreamOptions, call: CommandContext): Promise<string> {
  const { namespace, kind, name } = call.read(DescribeRequest);
  // kubectl prints the token of a service account's Secret.
  if (/^secrets?(?:\.|$)/i.test(kind)) requirePermission(link.allowed, 'secrets');
  const args = ['describe', `--namespace=${namespace || call.namespace}`, '--', kind, name];
  const env = { HOME: folder, KUBECONFIG: getCluster(link).kubeconfig };
  return (await runTool(kubectl, args, { env, timeoutMs: DESCRIBE_TIMEOUT_MS, signal: link.signal })).toString();
}
