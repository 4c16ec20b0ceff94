import { execFileSync } from 'node:child_process';
import { mock } from 'node:test';
import { MountedVolume } from '../../../src/pods/volumes/mounted.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';

const test = suite('root');

test('a volume is renewed when due, outlasts a failed renewal, and is adopted without its driver', async (t) => {
  const [folder, target] = [temporaryFolder(), temporaryFolder()];
  const calls: boolean[] = [];
  const events: string[] = [];
  const mount = async (_, { isRenewal }) => {
    calls.push(isRenewal);
    if (isRenewal) throw new Error('the driver is away');
    execFileSync('mount', ['-t', 'tmpfs', 'volume', target]);
    return true;
  };
  const open = () => {
    const sources: any = { folder, record: ({ message }) => events.push(message) };
    const volume = new MountedVolume('v', { folderName: 'v', target, readOnly: false, mount }, sources);
    return () => volume.setUp({} as any, new AbortController().signal);
  };
  let now = 0;
  mock.method(Date, 'now', () => now);
  t.teardown(() => mock.reset());
  t.teardown(() => execFileSync('umount', [target]));

  const setUp = open();
  t.like(await setUp(), { hostPath: target, renewAt: 60_000 });
  await setUp();
  t.deepEqual(calls, [false]);

  now = 60_000;
  t.like(await setUp(), { hostPath: target, renewAt: 70_000 });
  t.deepEqual(events, ['MountVolume.SetUp failed for volume "v" : the driver is away']);
  t.like(await open()(), { hostPath: target, renewAt: 70_000 });
  t.deepEqual(calls, [false, true]);
});
