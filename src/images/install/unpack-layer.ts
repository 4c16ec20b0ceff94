import { closeSync, createReadStream, linkSync, openSync, writeFileSync } from 'node:fs';
import { UserError } from '../../errors/errors.js';
import { checkDigest, Digester } from '../oci/digest.js';
import type { Repository } from '../registry/repository.js';
import { decompress, PIECE_BYTES } from './decompress.js';
import type { Extractor } from './extractor.js';
import type { LayerSource, LayerTask, UnpackedLayer } from './job.js';

export interface UnpackContext {
  repository?: Repository;
  maxLayerBytes: number;
  signal: AbortSignal;
  onBytes: (count: number) => void;
}

/** Streams a layer into the extractor, in one pass that also keeps its archive and checks both digests. */
export async function feedLayer(
  task: LayerTask,
  extractor: Extractor | undefined,
  context: UnpackContext,
): Promise<Omit<UnpackedLayer, 'entries'>> {
  const { source, diffId } = task;
  const packed = new Digester(source.digest);
  const { compression, content } = await decompress(receive(task, packed, context));
  // An archive that is not compressed has just one digest.
  const isOwnDigest = compression === 'none' && (source.digest ?? 'sha256').slice(0, 6) === diffId.slice(0, 6);
  const unpacked = new Digester(diffId);
  let unpackedBytes = 0;
  let writing: Promise<void> | undefined;
  for await (const piece of content) {
    context.signal.throwIfAborted();
    unpackedBytes += piece.length;
    if (unpackedBytes > context.maxLayerBytes) {
      throw new UserError(
        `it unpacks to more than ${context.maxLayerBytes} bytes; raise images.maxLayerSize if that is meant`,
      );
    }
    if (!isOwnDigest) unpacked.add(piece);
    await writing;
    writing = extractor?.write(piece);
    writing?.catch(() => {});
  }
  await writing;

  const digest = packed.finish();
  checkDigest('it', digest, source.digest ?? digest);
  checkDigest('its content', isOwnDigest ? digest : unpacked.finish(), diffId);
  return { blob: { digest, size: source.size, compression }, unpackedBytes };
}

async function* receive(
  { source, target }: LayerTask,
  digester: Digester,
  context: UnpackContext,
): AsyncGenerator<Buffer> {
  const isSpooled = 'path' in source && source.spooled;
  if (target && isSpooled) linkSync(source.path, target.blob);
  const copy = target && !isSpooled ? openSync(target.blob, 'wx', 0o600) : undefined;
  try {
    for await (const piece of bytesOf(source, context)) {
      digester.add(piece);
      if (copy !== undefined) writeFileSync(copy, piece);
      yield piece;
    }
  } finally {
    if (copy !== undefined) closeSync(copy);
  }
}

/** In large pieces, though the network delivers small ones. */
async function* bytesOf(source: LayerSource, { repository, onBytes }: UnpackContext): AsyncGenerator<Buffer> {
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
