import type { Writable } from 'node:stream';
import test from 'ava';
import { pino } from 'pino';
import { Outbox } from '../../../src/deploy/link/outbox.js';
import { JobLogs } from '../../../src/deploy/link/reports/job-logs.js';

test("a Job's log that outgrows a packet as JSON keeps its end", async (t) => {
  const outbox = new Outbox({ maxPacketBytes: 131_072, log: pino({ enabled: false }) });
  const log = `${'\x1b[32m{"row":"ok"}\x1b[0m\n'.repeat(5000)}migrated\n`;
  const pods: any = { open: async () => ({ logs: async (_, out: Writable) => out.write(log) }) };
  const jobLogs = new JobLogs({ outbox, allowed: ['logs'] } as any, { pods, maxBytes: 102_400 });
  const metadata = {
    name: 'migrate-1',
    namespace: 'shop',
    uid: '1',
    labels: { 'skiff/release': 'app' },
    ownerReferences: [{ kind: 'Job', name: 'migrate' }],
  };
  await jobLogs.onPod({ metadata, status: { phase: 'Succeeded' } } as any);

  const stopper = new AbortController();
  await outbox.drain(async (frame) => {
    stopper.abort();
    const { type, payload } = JSON.parse(frame.toString());
    t.is(type, 'helm_job_log');
    // The platform keeps the last 60,000 bytes.
    t.true(log.endsWith(payload) && payload.length >= 60_000);
  }, stopper.signal);
});
