import { LogBuffer } from '../../log/buffer.js';
import type { MetricFamily } from '../../server/prometheus.js';
import type { AgentModule, Context } from '../context.js';

/** Two modules, so that the buffer goes on filling and counting while the sender waits out a failure. */
export function remoteLogModules({ config, logs }: Context): AgentModule[] {
  const { url, bufferSize } = config.log.remote;
  if (!url) return [];
  return [
    {
      name: 'log-buffer',
      inputs: [],
      start() {
        const buffer = new LogBuffer(bufferSize);
        return {
          output: { buffer, metrics: () => collectMetrics(buffer) },
          close: logs.addSink((line) => buffer.add(line)),
          report: () => ({ ...buffer.counts }),
        };
      },
    },
    {
      name: 'log-sender',
      inputs: ['log-buffer'],
      async start(inputs, signal) {
        const { buffer } = inputs.get('log-buffer');
        const { sendLogs } = await import('../../log/sender.js');
        return { done: sendLogs(buffer, new URL(url), signal) };
      },
    },
  ];
}

function collectMetrics({ counts }: LogBuffer): MetricFamily[] {
  return (['enqueued', 'sent', 'dropped'] as const).map((fate) => ({
    name: `skiff_log_records_${fate}_total`,
    help: `Log records for the remote sink that were ${fate}.`,
    type: 'counter',
    samples: [{ value: counts[fate] }],
  }));
}
