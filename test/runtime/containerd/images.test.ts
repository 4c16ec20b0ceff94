import { status } from '@grpc/grpc-js';
import test from 'ava';
import type { ContainerdOptions } from '../../../src/runtime/containerd/runtime.js';
import { collectImages, connectTo } from '../../support/containerd.js';
import { FakeCri, grpcError } from '../../support/fake-cri.js';
import { temporaryFolder } from '../../support/folders.js';
import { sandboxConfig } from '../../support/runtime-configs.js';

const imageNamed = (id: string) => ({ id, repoTags: [`reg.example/${id}:1`], repoDigests: [`reg.example/${id}@d`] });

/** A runtime whose pulls succeed, and that names no pause image, as containerd 2 does not. */
async function start(t, ...present: string[]) {
  const cri = await new FakeCri().start();
  t.teardown(() => cri.stop());
  const held = new Map<string, ReturnType<typeof imageNamed> & { pinned?: boolean }>(
    present.map((id) => [id, imageNamed(id)]),
  );
  const idIn = ({ image }) => image.image.replace(/^reg.example\/|:1$/g, '');
  cri.config = {};
  cri.intercept.ListImages = () => ({ images: [...held.values()] });
  cri.intercept.ImageStatus = (request) => ({ image: held.get(idIn(request)) });
  cri.intercept.PullImage = (request) => {
    held.set(idIn(request), imageNamed(idIn(request)));
    return { imageRef: idIn(request) };
  };
  cri.intercept.RemoveImage = (request) => {
    held.delete(idIn(request));
    return {};
  };
  const layout = { state: temporaryFolder() };
  async function connect(options: Partial<ContainerdOptions> = {}) {
    const runtime = await connectTo(`unix://${cri.endpoint}`, { layout, ...options });
    t.teardown(() => runtime.close());
    return runtime.images;
  }
  return { cri, held, connect };
}

test('only what Skiff pulled, and under each of its tags, may be collected', async (t) => {
  const { held, connect } = await start(t, 'pause', 'imported', 'imported-then-pulled');
  const images = await connect();
  for (const id of ['pulled', 'tagged', 'replaced', 'imported-then-pulled']) await images.pull(`reg.example/${id}:1`);
  held.get('tagged').repoTags.push('docker.io/library/mine:1');
  held.delete('replaced');
  await images.list();
  held.set('replaced', imageNamed('replaced'));
  const collectable = (await (await connect()).list()).filter(({ pinned }) => !pinned).map(({ id }) => id);
  t.deepEqual(collectable, ['pulled']);
});

test("in kubelet's place, every unused image is collected but one that the runtime pins", async (t) => {
  const { held, connect } = await start(t, 'pause', 'imported');
  held.get('pause').pinned = true;
  await collectImages(await connect({ asKubelet: true }));
  t.deepEqual([...held.keys()], ['pause']);
});

test("in kubelet's place, a pause image that is neither named nor pinned is learned from a sandbox", async (t) => {
  const { cri, held, connect } = await start(t, 'pause', 'imported');
  const images = await connect({ asKubelet: true });
  const collect = () => collectImages(images).then(() => [...held.keys()]);
  await images.pull('reg.example/pulled:1');
  t.deepEqual(await collect(), ['pause', 'imported'], 'with no sandbox');

  const other = await connectTo(cri.endpoint, { owner: 'other' });
  t.teardown(() => other.close());
  await other.runSandbox(sandboxConfig());
  cri.intercept.PodSandboxStatus = () => Promise.reject(grpcError(status.UNKNOWN, 'failed to get task status'));
  t.deepEqual(await collect(), ['pause', 'imported'], 'with a sandbox that cannot be read');

  const info = { info: JSON.stringify({ image: 'reg.example/pause:1' }) };
  cri.intercept.PodSandboxStatus = ({ verbose }, proceed) => ({ ...proceed(), ...(verbose && { info }) });
  t.deepEqual(await collect(), ['pause']);

  cri.sandboxes.clear();
  held.set('later', imageNamed('later'));
  t.deepEqual(await collect(), ['pause'], 'after the last sandbox');
});

test('an image is closed while the end of its pull with a secret is unknown, and until one succeeds', async (t) => {
  const { cri, held, connect } = await start(t, 'imported');
  const [first, next] = [await connect(), await connect()];
  const name = 'reg.example/private:1';
  const { PullImage } = cri.intercept;
  const stop = new AbortController();
  cri.intercept.PullImage = () => {
    held.set('private', imageNamed('private'));
    stop.abort();
    return new Promise(() => {});
  };
  await t.throwsAsync(first.pull(name, { credentialIds: ['a'], signal: stop.signal }), { any: true });
  const mayUse = async (reference: string, ...ids: string[]) =>
    next.mayUse(await next.inspect(reference), reference, ids);
  t.deepEqual([await mayUse(name), await mayUse(name, 'a')], [false, false]);

  cri.intercept.PullImage = PullImage;
  for (const each of [name, 'reg.example/imported:1']) await next.pull(each, { credentialIds: ['a'] });
  t.deepEqual(
    [await mayUse(name), await mayUse(name, 'a'), await mayUse('reg.example/imported:1')],
    [false, true, true],
  );
});
