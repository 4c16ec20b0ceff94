import { setImmediate as settle } from 'node:timers/promises';
import test from 'ava';
import { WorkQueue } from '../../src/deploy/work-queue.js';
import { Semaphore } from '../../src/time/semaphore.js';

function gates() {
  const started: string[] = [];
  const open = new Map<string, () => void>();
  const task = (name: string) => () => {
    started.push(name);
    return new Promise<void>((resolve) => open.set(name, resolve));
  };
  const finish = (name: string) => {
    open.get(name)?.();
    return settle();
  };
  return { started, task, finish };
}

test('a queue runs as many as its width, one per key, and only the newest that waits', async (t) => {
  const { started, task, finish } = gates();
  const queue = new WorkQueue(2, () => t.fail());
  queue.add('a', task('a1'));
  await settle();
  for (const name of ['a2', 'a3', 'b1', 'c1']) queue.add(name.charAt(0), task(name));
  await settle();
  t.deepEqual(started, ['a1', 'b1']);
  await finish('b1');
  t.deepEqual(started, ['a1', 'b1', 'c1']);
  await finish('a1');
  t.deepEqual(started, ['a1', 'b1', 'c1', 'a3']);
});

test('a failed task is reported, and the next runs', async (t) => {
  const { started, task } = gates();
  const failed: string[] = [];
  const queue = new WorkQueue(1, (_, key) => failed.push(key));
  queue.add('a', () => Promise.reject(new Error('no')));
  queue.add('b', task('b'));
  await settle();
  t.deepEqual([failed, started], [['a'], ['b']]);
});

test('turns are taken in order, and widening lets more in', async (t) => {
  const { started, task, finish } = gates();
  const turns = new Semaphore(1);
  for (const name of ['a', 'b', 'c', 'd']) void turns.take(task(name));
  await settle();
  await finish('a');
  t.deepEqual(started, ['a', 'b']);
  turns.resize(2);
  await settle();
  t.deepEqual(started, ['a', 'b', 'c']);
});
