// The thread behind FileDigests.
import { parentPort, workerData } from 'node:worker_threads';
import { errorMessage } from '../../errors/errors.js';
import { DigestCache, type DigestRequest } from './digest-cache.js';
import type { FileDigest } from './statement.js';

export type Reply = { id: number } & ({ files: FileDigest[] } | { message: string; code?: string });

const cache = new DigestCache(workerData as string);
const reply = (message: Reply): void => parentPort?.postMessage(message);

parentPort?.on('message', ({ id, ...request }: DigestRequest & { id: number }) => {
  cache.digestFiles(request).then(
    (files) => reply({ id, files }),
    (error: NodeJS.ErrnoException) => reply({ id, message: errorMessage(error), code: error.code }),
  );
});
