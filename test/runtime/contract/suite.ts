import ava, { type TestFn } from 'ava';
import type { RuntimeInfo } from '../../../src/runtime/contract.js';
import { busyboxImage } from '../../support/images.js';
import { waitFor } from '../../support/wait.js';
import { confinement } from './confinement.js';
import { environment } from './environment.js';
import { images } from './images.js';
import { lifecycle } from './lifecycle.js';
import { logs } from './logs.js';
import { IDLE, TestPod } from './pod.js';
import { ABILITIES, type Bench, IMAGE_CONFIG, IMAGES, type Rule, type Subject } from './rule.js';
import { sandboxes } from './sandboxes.js';
import { streams } from './streams.js';

const RULES = [...sandboxes, ...lifecycle, ...environment, ...confinement, ...logs, ...streams, ...images];
/** Enough to overlap the waits, and few enough that a slow machine keeps its deadlines. */
const RULES_AT_ONCE = 4;

/**
 * Declares the tests that every `Runtime` must pass. Await it at the top of a test file: the runtime is opened first,
 * since its limitations decide which rules are skipped.
 */
export async function holdToContract(test: TestFn, start: () => Promise<Subject>): Promise<void> {
  // `suite` hands out another function where the machine lacks something, and that one says what.
  if (test !== ava) return test('the runtime keeps its contract', () => {});
  // Made first, since a subject may become a user who cannot read root's copy of busybox.
  const testImages = {
    [IMAGES.busybox]: busyboxImage(),
    [IMAGES.configured]: busyboxImage(IMAGE_CONFIG),
    [IMAGES.unprivileged]: busyboxImage({ User: 'app' }),
    [IMAGES.missingGroup]: busyboxImage({ User: 'app:missing' }),
    [IMAGES.volumes]: busyboxImage({ Volumes: { '/absent/deep': {}, '/seeded/': {}, '/mounted': {} } }, [
      { path: 'seeded/file', content: 'seed\n' },
      { path: 'mounted/hidden' },
    ]),
    [IMAGES.spare]: busyboxImage({ Cmd: ['spare'] }),
  };
  const subject = await start();
  let runtime = await subject.open();
  const info = await runtime.info();
  await subject.load(testImages);

  test.serial('sandboxes and containers are found again, as they were, by the next runtime', async (t) => {
    const pod = await TestPod.run(runtime, IMAGES.busybox);
    const [lasting, brief] = [await pod.start(IDLE), await pod.start('trap "exit 7" TERM; echo up; sleep 3600 & wait')];
    const waiting = await pod.create('exit 3');
    await pod.untilPrinted(brief, 'up');
    const before = [await runtime.listSandboxes(pod.uid), await pod.container(lasting)];
    await runtime.close();

    runtime = await subject.open();
    const find = async (id: string) => (await runtime.listContainers(pod.uid)).find((each) => each.id === id);
    t.deepEqual([await runtime.listSandboxes(pod.uid), await find(lasting)], before);
    t.is(String((await runtime.run(lasting, ['echo', 'here'], 30)).stdout), 'here\n');
    await runtime.stopContainer(brief, 60);
    t.like((await find(brief))?.state, { is: 'exited', exitCode: 7 });
    await runtime.startContainer(waiting);
    await waitFor('the exit', async () => (await find(waiting))?.state.is === 'exited');
    t.like((await find(waiting))?.state, { exitCode: 3 });
    await runtime.removeSandbox(pod.sandbox.id);
  });

  const turns: Promise<unknown>[] = [];
  for (const [index, { title, needs, check }] of RULES.entries()) {
    const excuse = excuseFor(needs, info);
    if (excuse) {
      test.skip(`${title} (${excuse})`, () => {});
      continue;
    }
    test(title, async (t) => {
      const pod: Bench['pod'] = async (changes) => {
        const made = await TestPod.run(runtime, IMAGES.busybox, changes);
        t.teardown(() => runtime.removeSandbox(made.sandbox.id));
        return made;
      };
      const lane = index % RULES_AT_ONCE;
      const turn = Promise.allSettled([turns[lane]]).then(() => check(t, { runtime, pod }));
      turns[lane] = turn;
      await turn;
    });
  }

  test.after.always(async () => {
    await runtime.close();
    await subject.close?.();
  });
}

function excuseFor(needs: Rule['needs'], { limitations, podNetworks }: RuntimeInfo): string | undefined {
  const excuses = needs.map((need) => {
    if (need === 'podNetworks') return podNetworks ? undefined : "Pods share the node's network.";
    return limitations.find((sentence) => ABILITIES[need].test(sentence));
  });
  return excuses.find(Boolean);
}
