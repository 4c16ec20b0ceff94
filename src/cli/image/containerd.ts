// CRI can list, pull and remove images. The rest goes through ctr, which comes with containerd.
import { once } from 'node:events';
import { PassThrough, type Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import type { Logger } from 'pino';
import { getDelegatedPulls } from '../../agent/image-store.js';
import type { Config } from '../../config/config.js';
import { hasCode, UserError } from '../../errors/errors.js';
import { spawn } from '../../host/children.js';
import { createLayout } from '../../host/layout.js';
import type { Image } from '../../images/contract.js';
import { parseImageId, parseReference, parseTagged } from '../../images/reference.js';
import { withDelegatedPulls } from '../../images/registry/delegated.js';
import type { ImageStore } from '../../images/store.js';
import { ContainerdImages } from '../../runtime/containerd/images.js';
import { readProfile } from '../../runtime/containerd/profile.js';
import { PullRecords } from '../../runtime/containerd/pull-records.js';
import { DEFAULT_TIMING } from '../../runtime/containerd/timing.js';
import { CriClient } from '../../runtime/cri/client.js';
import { sleep } from '../../time/timers.js';
import type { ImageBackend } from './backend.js';

/** containerd 1.7 and later report an image with this label as pinned. */
const PINNED_LABEL = 'io.cri-containerd.pinned=pinned';
const NOTICE_POLL_MS = 20;

/** `store` lends the disk on which archives are verified. */
export async function openContainerdBackend(config: Config, store: ImageStore, log: Logger): Promise<ImageBackend> {
  const client = new CriClient(config.runtime.containerd);
  const timeoutMs = DEFAULT_TIMING.readMs;
  const profile = await readProfile(client, timeoutMs);
  const records = new PullRecords(createLayout(config.rootDir).state);
  const service = new ContainerdImages({
    client,
    timing: DEFAULT_TIMING,
    profile: async () => profile,
    records,
    reconciles: false,
  });
  const images = withDelegatedPulls(service, getDelegatedPulls(config), log);
  const ctrArgs = (args: string[]): string[] => ['--address', client.path, '--namespace', 'k8s.io', 'images', ...args];
  const ctr = (args: string[], input?: AsyncIterable<Buffer>): Promise<void> => {
    const { output, ended } = startCtr(ctrArgs(args), input);
    output.resume();
    return ended;
  };

  /** CRI learns of what ctr did a moment later. */
  async function settle(name: string, id: string | undefined): Promise<void> {
    if (id) await ctr(['label', name, PINNED_LABEL]);
    for (let waited = 0; (await images.inspect(name))?.id !== id; waited += NOTICE_POLL_MS) {
      if (waited > timeoutMs) throw new UserError(`containerd has not applied the change to ${name}; see its log`);
      await sleep(NOTICE_POLL_MS);
    }
  }

  return {
    list: () => images.list(),
    pull: (reference, options) => images.pull(reference, options),
    async remove(reference) {
      const tag = parseImageId(reference) ? undefined : parseReference(reference).full;
      const tags = (await images.inspect(reference))?.tags ?? [];
      if (!tag || !tags.includes(tag) || tags.length === 1) return images.remove(reference);
      await ctr(['rm', tag]);
      await settle(tag, undefined);
    },
    async load(source, options) {
      // With no tag, containerd keeps an image only under a name made of its digest.
      const args = ['import', '--digests', '--skip-digest-for-named', '-'];
      const loaded = await store.repack(source, (archive) => ctr(args, archive), options);
      for (const { id, tags } of loaded) {
        for (const tag of tags) await settle(tag, id);
        await records.markAsOwners(id);
      }
      return loaded;
    },
    async save(references) {
      const names = await Promise.all(references.map(async (each) => listImageNames(each, await images.inspect(each))));
      const { output, ended } = startCtr(ctrArgs(['export', '-', ...names.flat()]));
      ended.catch(() => {});
      return (async function* () {
        yield* output;
        await ended;
      })();
    },
    async tag(source, target) {
      const image = await images.inspect(source);
      const { full } = parseTagged(target);
      await ctr(['tag', '--force', listImageNames(source, image)[0] ?? source, full]);
      await settle(full, image?.id);
      if (image) await records.markAsOwners(image.id);
    },
    async inUse() {
      const { containers } = await client.call('ListContainers', {}, { timeoutMs });
      return containers.map(({ imageRef }) => imageRef);
    },
    async addBuiltin() {
      throw new UserError('containerd cannot run builtin images; they need --runtime process');
    },
    async copyImage() {
      throw new UserError('this needs --runtime process; on containerd, use "ctr images mount"');
    },
    flush: async () => {},
    close() {
      client.close();
      return store.close();
    },
  };
}

/** containerd's own names for what a user named. */
function listImageNames(reference: string, image: Image | undefined): string[] {
  const id = parseImageId(reference);
  if (!id) return [parseReference(reference).full];
  return image?.tags.length ? image.tags : [id];
}

/** Archives stream into and out of ctr, as they may be larger than memory. */
function startCtr(args: string[], input?: AsyncIterable<Buffer>): { output: Readable; ended: Promise<void> } {
  const child = spawn('ctr', args);
  // If ctr stops reading, its exit says why.
  const fed = pipeline(input ?? [], child.stdin).catch((error) => {
    if (!hasCode(error, 'EPIPE', 'ERR_STREAM_PREMATURE_CLOSE')) throw error;
  });
  const ended = Promise.all([once(child, 'exit'), text(child.stderr), fed]).then(
    ([[code, signal], complaint]) => {
      if (code !== 0) throw new UserError(complaint.trim() || `ctr failed (${signal ?? code})`);
    },
    (error) => {
      throw child.pid
        ? error
        : new UserError("this needs containerd's program ctr; put it on the PATH", { cause: error });
    },
  );
  // Node.js discards what nobody has begun to read when a child exits.
  return { output: child.stdout.pipe(new PassThrough()), ended };
}
