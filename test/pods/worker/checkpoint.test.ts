import { appendFileSync, existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { Checkpoint } from '../../../src/pods/worker/checkpoint.js';
import { temporaryFolder } from '../../support/folders.js';
import { ended, recordOf, running } from './fixtures.js';

const stored = (value) => JSON.parse(JSON.stringify(value));

test('nothing is written until the pod is admitted, and then every change is', async (t) => {
  const folder = join(temporaryFolder(), 'pod');
  const checkpoint = new Checkpoint(folder, recordOf({ a: null, b: null }, {}, { admitted: false }));
  checkpoint.update({ ips: ['203.0.113.2'] });
  t.false(existsSync(folder));

  checkpoint.update({ admitted: true });
  checkpoint.update({ runs: recordOf({ b: ended(1) }).runs });
  for (let attempt = 0; attempt < 200; attempt++)
    checkpoint.update({ runs: recordOf({ a: running({ attempt }) }).runs });
  await checkpoint.sync();
  t.deepEqual(Checkpoint.load(folder)?.record, stored(checkpoint.record));
  t.deepEqual(Object.keys(checkpoint.record.runs), ['b', 'a']);
  t.true(readFileSync(join(folder, 'checkpoint'), 'utf8').split('\n').length <= 65);
});

test('a torn line costs that change alone', (t) => {
  const folder = temporaryFolder();
  new Checkpoint(folder, recordOf({ a: running() })).update({});
  appendFileSync(join(folder, 'checkpoint'), '\n{"runs":{"a":{"id"');
  Checkpoint.load(folder)?.update({ ips: ['203.0.113.2'] });
  t.like(Checkpoint.load(folder)?.record, { ips: ['203.0.113.2'], runs: { a: { id: 'a' } } });
});

test('a change that the disk refuses does not stop the pod, but cannot be called durable', async (t) => {
  const checkpoint = new Checkpoint(join(temporaryFolder({ file: '' }), 'file', 'pod'), recordOf({ a: null }));
  checkpoint.update({ runs: recordOf({ a: running() }).runs });
  t.is(checkpoint.record.runs.a.id, 'a');
  await t.throwsAsync(checkpoint.sync(), { code: 'ENOTDIR' });
});

test('format 1 opens, and a newer one is refused', (t) => {
  const pod = '{"metadata":{"name":"p","namespace":"ns","uid":"u"},"spec":{"containers":[{"name":"a"}]}}';
  const whole = `"source":"api","pod":${pod},"startTime":1,"admitted":true,"runs":{},"ips":[],"conditions":[]}`;
  const run = '{"runs":{"a":{"id":"c","sandboxId":"s","attempt":0,"streak":0,"image":"app","imageRef":""}}}';
  t.like(Checkpoint.load(temporaryFolder({ checkpoint: `{"version":1,${whole}\n${run}` }))?.record, {
    source: 'api',
    runs: { a: { id: 'c' } },
  });
  t.throws(() => Checkpoint.load(temporaryFolder({ checkpoint: `{"version":2,${whole}` })), { message: /newer Skiff/ });
});
