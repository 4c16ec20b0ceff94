import { containerdNeeds } from '../support/containerd.js';
import { controlPlane, suite } from '../support/suite.js';
import { soak } from './soak.js';

const test = suite(...controlPlane, ...containerdNeeds, 'docker-registry', 'prlimit');

test('a short soak loses no pod, repeats none and leaks nothing', async (t) => {
  const [seed, pods] = [Number(process.env.SKIFF_TEST_SEED ?? 1), 120];
  const { problems, findings, receiptCount, injected, logs } = await soak({
    seed,
    pods,
    restMs: 0,
    progress: () => t.timeout(400_000),
  });
  t.log(JSON.stringify({ seed, injected, findings }));
  if (problems.length > 0) for (const [agent, log] of Object.entries(logs)) t.log(`${agent}: ${log.slice(-3000)}`);
  t.deepEqual(problems, []);
  t.true(findings['true outcome'] > pods / 2);
  t.true(receiptCount > pods / 5);
});
