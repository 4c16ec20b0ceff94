import type { Command } from 'commander';
import { Agent } from '../agent/agent.js';
import { loadConfig } from '../config/config.js';
import { protectCodeLoading } from '../host/code-loading.js';
import { kubeletVersion } from '../host/package.js';
import { abortOnInterrupt, getConfigSources, withExamples } from './command.js';
import { runAgent } from './run.js';

export function define(command: Command): void {
  command
    .argument('[flags...]', "kubelet's own flags, --config and --root-dir among them")
    .action(async (flags: string[]) => {
      // kubeadm reads this line before it sets a node up.
      if (flags.some((flag) => /^--version(?:=true)?$/.test(flag))) {
        return void process.stdout.write(`Kubernetes ${kubeletVersion()}\n`);
      }
      const interrupted = abortOnInterrupt();
      protectCodeLoading();
      const config = await loadConfig({ ...getConfigSources(command), findsNode: false, kubeletFlags: flags });
      await runAgent(new Agent(config), interrupted);
    });
  withExamples(
    command,
    'agent kubelet --config /var/lib/kubelet/config.yaml --kubeconfig /etc/kubernetes/kubelet.conf',
  );
}
