// The other end of a `DigestThread`. It hands each piece's buffer back, and answers an empty message with the digest.
import { parentPort, workerData } from 'node:worker_threads';
import { Digester } from '../oci/digest.js';

const digester = new Digester(workerData);

parentPort?.on('message', (piece?: Uint8Array<ArrayBuffer>) => {
  if (!piece) return parentPort?.postMessage(digester.finish());
  digester.add(piece);
  parentPort?.postMessage(piece.buffer, [piece.buffer]);
});
