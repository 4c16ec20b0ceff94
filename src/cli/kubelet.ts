import type { Command } from 'commander';
import { Agent } from '../agent/agent.js';
import { loadConfig } from '../config/config.js';
import { UsageError } from '../errors/errors.js';
import { protectCodeLoading } from '../host/code-loading.js';
import { kubeletVersion } from '../host/package.js';
import { checkTakeover } from '../kubelet/takeover.js';
import { abortOnInterrupt, getConfigSources, withExamples } from './command.js';
import { createNodeAgent, runAgent } from './run.js';

export function define(command: Command): void {
  command
    .argument('[flags...]', "kubelet's own flags, --config and --root-dir among them")
    .action(async (flags: string[]) => {
      // kubeadm reads this line before it sets a node up.
      if (flags.some((flag) => /^--version(?:=true|=raw)?$/.test(flag))) {
        return void process.stdout.write(`Kubernetes ${kubeletVersion()}\n`);
      }
      const interrupted = abortOnInterrupt();
      protectCodeLoading();
      const config = await loadConfig({ ...getConfigSources(command), findsNode: false, kubeletFlags: flags });
      const agent = createNodeAgent(config);
      await checkSettings(agent);
      await runAgent(agent, interrupted);
    });
  withExamples(
    command,
    'agent kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf',
  );
}

/** Comes before any port is taken, so that a trial beside a running kubelet says all that there is to say. */
async function checkSettings({ config: { kubelet, runtime }, layout, logs }: Agent): Promise<void> {
  if (!kubelet) return;
  if (runtime.kind !== 'containerd') {
    throw new UsageError(
      `agent kubelet needs a CRI runtime, not ${runtime.kind}; use "agent run", or serve one with "agent cri"`,
    );
  }
  for (const warning of kubelet.warnings) logs.for('kubelet').warn(warning);
  await checkTakeover(layout, kubelet);
}
