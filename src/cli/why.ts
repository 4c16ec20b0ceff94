import type { Command } from 'commander';
import { createLayout } from '../host/layout.js';
import { loadCommandConfig, withExamples } from './command.js';
import { createPainter, printData, withJson } from './output.js';
import { parsePodName, withPod } from './select-pod.js';
import { describe } from './why/describe.js';
import { explainPod } from './why/inquire.js';
import { addSealFindings } from './why/seal.js';

interface Options {
  namespace?: string;
  events?: true;
  kubeconfig?: string;
}

export function define(command: Command): void {
  withJson(withPod(command))
    .option('--events', "also list the pod's last events on this node")
    .option('--kubeconfig <file>', "for asking where a pod is that is not on this node; kubectl's own unless given")
    .action(async (name: string, { namespace, events, kubeconfig }: Options) => {
      const { rootDir, pods } = await loadCommandConfig(command);
      const layout = createLayout(rootDir, pods.logs.folder);
      const explanation = await explainPod(layout, parsePodName(name, namespace), kubeconfig);
      await addSealFindings(layout, explanation);
      const style = { paint: createPainter(process.stdout), width: process.stdout.columns, events };
      printData(command, explanation, () => describe(explanation, style).join('\n'));
    });
  withExamples(command, 'agent why task-0', 'agent why alice/task-0 --json');
}
