import test from 'ava';
import fc from 'fast-check';
import { createLayerDigester, WORTH_A_THREAD_BYTES } from '../../src/images/install/layer-digester.js';
import { computeDigest } from '../../src/images/oci/digest.js';

test('a digest is the same on a thread and off it, however the bytes are cut', async (t) => {
  const bytes = Buffer.from(Uint32Array.from({ length: 2 ** 20 }, (_, index) => index).buffer);
  const cuts = fc.array(fc.noBias(fc.nat(bytes.length)), { maxLength: 12, size: 'max' });
  const [algorithms, sizes] = [fc.constantFrom(undefined, 'sha512:0'), fc.constantFrom(0, WORTH_A_THREAD_BYTES)];
  const property = fc.asyncProperty(cuts, algorithms, sizes, async (starts, expected, size) => {
    const pieces = starts.map((start) => bytes.subarray(start));
    const digester = createLayerDigester(expected, size, 4);
    for (const piece of pieces) await digester.add(piece);
    t.is(await digester.finish(), computeDigest(Buffer.concat(pieces), expected));
    await digester.close();
  });
  await fc.assert(property, { seed: 1, numRuns: 12 });
});
