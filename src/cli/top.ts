import { type Command, Option } from 'commander';
import type { Snapshot } from '../agent/snapshot.js';
import { createLayout } from '../host/layout.js';
import { ControlClient } from '../server/control/client.js';
import { sleep } from '../time/timers.js';
import { loadCommandConfig, parseDurationFlag, withExamples } from './command.js';
import { createPainter, printData, withJson } from './output.js';
import { computeLoad, FIRST_RATE_MS, ORDERS, type Order, selectPods } from './top/load.js';
import { renderHeader, renderPods } from './top/render.js';

interface Options {
  namespace?: string;
  sort: Order;
  interval?: number;
  once?: true;
  json?: true;
}

const DEFAULT_INTERVAL_MS = 2000;

export function define(command: Command): void {
  withJson(command)
    .option('-n, --namespace <name>', 'only the pods of this namespace')
    .addOption(new Option('--sort <by>', 'the order of the pods').choices(Object.keys(ORDERS)).default('cpu'))
    .option('--interval <duration>', 'how often the view is refreshed (default: 2s)', parseDurationFlag)
    .option('--once', 'print one table and exit, as when the output is not a terminal')
    .action(async ({ namespace, sort: order, interval = DEFAULT_INTERVAL_MS, once, json }: Options) => {
      const { rootDir, pods } = await loadCommandConfig(command);
      const agent = new ControlClient(rootDir);
      const take = (signal?: AbortSignal): Promise<Snapshot> => agent.json('/top', { signal });
      const first = await take();
      if (!once && !json && process.stdout.isTTY && process.stdin.isTTY && process.env.TERM !== 'dumb') {
        const { watchLive } = await import('./top/live.js');
        const intervalMs = Math.max(interval, FIRST_RATE_MS);
        return watchLive({
          take,
          first,
          namespace,
          order,
          intervalMs,
          layout: createLayout(rootDir, pods.logs.folder),
        });
      }
      await sleep(FIRST_RATE_MS);
      const whole = computeLoad(first, await take());
      const load = { ...whole, pods: selectPods(whole.pods, { namespace, order }) };
      const style = { paint: createPainter(process.stdout) };
      printData(command, load, () => [...renderHeader(load, style), '', ...renderPods(load.pods, style)].join('\n'));
    });
  withExamples(command, 'agent top', 'agent top --sort memory | head');
}
