import { statSync } from 'node:fs';
import { temporaryFolder } from '../../support/folders.js';
import { IDLE } from './pod.js';
import { IMAGE_CONFIG, IMAGES, rule } from './rule.js';

export const images = [
  rule('an image is found by its name, its ID and its digest', async (t, { runtime }) => {
    const image = await runtime.images.inspect(IMAGES.configured);
    t.like(image, { tags: [IMAGES.configured], config: IMAGE_CONFIG });
    t.regex(image?.id ?? '', /^sha256:[\da-f]{64}$/);
    t.true(Number(image?.sizeBytes) > 100_000);
    for (const reference of [image?.id ?? '', ...(image?.digests ?? [])]) {
      t.deepEqual(await runtime.images.inspect(reference), image);
    }
    t.true((await runtime.images.list()).some(({ id }) => id === image?.id));
    t.is(await runtime.images.inspect('localhost/absent:1'), undefined);
  }),

  rule('removing an image can be repeated, and does not disturb its containers', async (t, bench) => {
    const { runtime } = bench;
    const pod = await bench.pod();
    const id = await pod.start(IDLE, { image: IMAGES.spare });
    await runtime.images.remove(IMAGES.spare);
    await runtime.images.remove(IMAGES.spare);
    t.is(await runtime.images.inspect(IMAGES.spare), undefined);
    t.is(String((await runtime.run(id, ['head', '-c4', '/etc/passwd'], 30)).stdout), 'root');
  }),

  rule("an image's volumes hold its files and can be written, unless the pod mounts its own", async (t, bench) => {
    const pod = await bench.pod();
    const mounts = [{ hostPath: temporaryFolder({ own: '' }), containerPath: '/mounted', readOnly: true }];
    const script = 'echo new > /absent/deep/file; echo more >> /seeded/file; cat /absent/deep/* /seeded/*; ls /mounted';
    for (const readOnlyRoot of [false, true]) {
      const printed = await pod.output(script, { image: IMAGES.volumes, mounts, security: { readOnlyRoot } });
      t.deepEqual(printed, ['new', 'seed', 'more', 'own']);
    }
  }),

  rule('the usage of images names their folder', async (t, { runtime }) => {
    t.true(statSync((await runtime.images.usage()).path).isDirectory());
  }),
];
