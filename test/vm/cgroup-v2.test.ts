import { readFileSync } from 'node:fs';
import test from 'ava';
import { ownCgroup } from '../../src/host/cgroups.js';
import { TestPod } from '../runtime/contract/pod.js';
import { type ProcessVariant, processSubject } from '../runtime/contract/process.js';
import { busyboxImage } from '../support/images.js';

const subject = await processSubject({ isolation: process.env.SKIFF_TEST_ISOLATION } as ProcessVariant);
const runtime: any = await subject.open();
await subject.load({ busybox: busyboxImage() });
const pod = await TestPod.run(runtime, 'busybox');
const hog = 'dd if=/dev/zero of=/dev/null bs=200M count=1';
const MI = 1024 * 1024;

test.after.always(async () => {
  await runtime.removeSandbox(pod.sandbox.id);
  await runtime.close();
  await subject.close?.();
});

test('this is cgroup v2, and nothing is left unenforced, so no rule of the contract was excused', async (t) => {
  t.is(ownCgroup()?.version, 2);
  t.deepEqual((await runtime.info()).limitations, []);
});

test('a container sees its own limits at the top of its cgroup', async (t) => {
  const resources = { memoryLimitBytes: 64 * MI, cpuQuotaUs: 50_000, cpuShares: 1024, pidsLimit: 20 };
  const script = 'cd /sys/fs/cgroup; cat memory.max memory.swap.max cpu.max cpu.weight pids.max /proc/self/cgroup';
  t.deepEqual(await pod.output(script, { resources }), [String(64 * MI), '0', '50000 100000', '39', '20', '0::/']);
});

test("a child's OOM kill ends the whole container, which names its limit", async (t) => {
  const end = await pod.exit(await pod.start(`${hog}; sleep 3600`, { resources: { memoryLimitBytes: 32 * MI } }));
  t.like(end, { exitCode: 137, reason: 'OOMKilled' });
  t.regex(end.message ?? '', /own memory limit of 32Mi/);
});

test('an OOM kill under the limit on all pods names that one, and spares the agent', async (t) => {
  runtime.limitPods({ memoryLimitBytes: 100 * MI });
  t.teardown(() => runtime.limitPods({ memoryLimitBytes: -1 }));
  t.regex((await pod.exit(await pod.start(hog))).message ?? '', /limit of 100Mi that it shares/);
  t.notRegex(readFileSync('/proc/self/cgroup', 'utf8'), /pods/);
});

test('files keep their owners, and processes can change theirs', async (t) => {
  t.deepEqual(await pod.output('touch /tmp/f; chown 1234:77 /tmp/f; stat -c %u:%g /tmp/f; su app -c "id -u"'), [
    '1234:77',
    '1000',
  ]);
});
