import { closeSync, createReadStream, linkSync, openSync, writeFileSync } from 'node:fs';
import { UserError } from '../../errors/errors.js';
import { checkDigest } from '../oci/digest.js';
import type { Repository } from '../registry/repository.js';
import { decompress, PIECE_BYTES } from './decompress.js';
import type { Extractor } from './extractor.js';
import type { LayerJob, LayerSource, UnpackedLayer } from './job.js';
import { createLayerDigester, type LayerDigester } from './layer-digester.js';

export interface UnpackContext {
  repository?: Repository;
  maxLayerBytes: number;
  signal: AbortSignal;
  onBytes: (count: number) => void;
}

/** Streams a layer into the extractor, in one pass that also keeps its archive and checks both digests. */
export async function feedLayer(
  task: LayerJob,
  extractor: Extractor | undefined,
  context: UnpackContext,
): Promise<Omit<UnpackedLayer, 'entries'>> {
  const { source, diffId } = task;
  const packed = createLayerDigester(source.digest, source.size);
  let unpacked: LayerDigester | undefined;
  try {
    const { compression, content } = await decompress(receive(task, packed, context));
    // An archive that is not compressed has just one digest.
    const isOwnDigest = compression === 'none' && (source.digest ?? 'sha256').slice(0, 6) === diffId.slice(0, 6);
    unpacked = isOwnDigest ? undefined : createLayerDigester(diffId, source.size);
    const unpackedBytes = await extractContent(content, unpacked, extractor, context);
    const digest = await packed.finish();
    checkDigest('it', digest, source.digest ?? digest);
    checkDigest('its content', (await unpacked?.finish()) ?? digest, diffId);
    return { blob: { digest, size: source.size, compression }, unpackedBytes };
  } finally {
    await Promise.all([packed.close(), unpacked?.close()]);
  }
}

/** Returns how many bytes there were. */
async function extractContent(
  content: AsyncIterable<Buffer>,
  digester: LayerDigester | undefined,
  extractor: Extractor | undefined,
  { signal, maxLayerBytes }: UnpackContext,
): Promise<number> {
  let size = 0;
  let writing: Promise<void> | undefined;
  for await (const piece of content) {
    signal.throwIfAborted();
    size += piece.length;
    if (size > maxLayerBytes)
      throw new UserError(`it unpacks to more than ${maxLayerBytes} bytes; raise images.maxLayerSize if that is meant`);
    await digester?.add(piece);
    await writing;
    writing = extractor?.write(piece);
    writing?.catch(() => {});
  }
  await writing;
  return size;
}

async function* receive(
  { source, target }: LayerJob,
  digester: LayerDigester,
  context: UnpackContext,
): AsyncGenerator<Buffer> {
  const isSpooled = 'path' in source && source.spooled;
  if (target && isSpooled) linkSync(source.path, target.blob);
  const copy = target && !isSpooled ? openSync(target.blob, 'wx', 0o600) : undefined;
  try {
    for await (const piece of readBytes(source, context)) {
      await digester.add(piece);
      if (copy !== undefined) writeFileSync(copy, piece);
      yield piece;
    }
  } finally {
    if (copy !== undefined) closeSync(copy);
  }
}

/** In large pieces, though the network delivers small ones. */
async function* readBytes(source: LayerSource, { repository, onBytes }: UnpackContext): AsyncGenerator<Buffer> {
  const chunks =
    'path' in source ? createReadStream(source.path, { highWaterMark: PIECE_BYTES }) : repository?.layer(source);
  let held: Buffer[] = [];
  let size = 0;
  for await (const chunk of chunks ?? []) {
    onBytes(chunk.length);
    held.push(chunk);
    size += chunk.length;
    if (size < PIECE_BYTES / 2) continue;
    yield held.length === 1 ? chunk : Buffer.concat(held);
    [held, size] = [[], 0];
  }
  yield Buffer.concat(held);
}
