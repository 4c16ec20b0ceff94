import { startControlPlane } from '../support/control-plane.js';
import { sealedNeeds, startSealedNode } from '../support/sealed.js';
import { suite } from '../support/suite.js';

const test = suite(...sealedNeeds);
let plane, node;

test.before(async () => {
  plane = await startControlPlane();
  node = await startSealedNode(plane);
});

test.after.always(async () => {
  await node?.close();
  await plane?.close();
});

test('a task waits until it is approved, and the later tasks of its app run unasked', async (t) => {
  const first = await node.submit('echo first');
  t.true(await first.waits());
  await first.approve();
  t.like(await first.outcome(), { phase: 'Succeeded', output: 'first\n' });
  const next = await node.submit('echo first', { input: '{"rows":7}' });
  t.false(await next.waits());
  t.like(await next.outcome(), { phase: 'Succeeded', output: 'first\n' });
});
