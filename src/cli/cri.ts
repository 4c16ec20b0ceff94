import type { Command } from 'commander';
import { Agent } from '../agent/agent.js';
import { protectCodeLoading } from '../host/code-loading.js';
import { notifySystemd } from '../host/systemd.js';
import { parseSocketPath } from '../runtime/cri/endpoint.js';
import { abortOnInterrupt, loadCommandConfig, withExamples, withSettings } from './command.js';

const SETTINGS = ['--node-ip', '--isolation', '--cgroup-parent', '--cni-conf-dir', '--cni-bin-dir'];
const LOG_SETTINGS = ['--log-level', '--log-format', '--log-file'];

export function define(command: Command): void {
  command.requiredOption(
    '--listen <socket>',
    'the socket to serve, as a path or unix://PATH; only its owner may use it',
  );
  withSettings(command, ...SETTINGS, ...LOG_SETTINGS).action(async ({ listen }: { listen: string }) => {
    const interrupted = abortOnInterrupt();
    protectCodeLoading();
    const endpoint = parseSocketPath(listen);
    const [config, { criModule }] = await Promise.all([loadCommandConfig(command), import('../agent/modules/cri.js')]);
    const agent = new Agent(config, { modules: (context) => [criModule(context, endpoint)] });
    const running = agent.run(interrupted);
    // A failure to start is reported once, by `run`.
    agent.ready.then(() => notifySystemd('READY=1', process.env.NOTIFY_SOCKET)).catch(() => {});
    await running;
  });
  withExamples(
    command,
    'agent cri --listen /run/skiff/cri.sock',
    'agent cri --listen /run/skiff/cri.sock --cni-conf-dir /etc/cni/net.d',
  );
}
