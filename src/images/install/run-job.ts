import { setMaxListeners } from 'node:events';
import { errorMessage, UserError } from '../../errors/errors.js';
import { nativeProgram } from '../../host/package.js';
import { asNamespaceRoot } from '../../host/user-namespace.js';
import { Semaphore } from '../../time/semaphore.js';
import { Repository } from '../registry/repository.js';
import { Extractor } from './extractor.js';
import type { Job, LayerJob, UnpackedLayer } from './job.js';
import { feedLayer } from './unpack-layer.js';

/** As many as there are threads for zlib. */
const LAYERS_AT_ONCE = 4;

/** Unpacks layers side by side. When it returns or fails, nothing is being written any more. */
export async function runJob(
  job: Job,
  onBytes: (count: number) => void,
  stop: AbortController,
): Promise<UnpackedLayer[]> {
  const { signal } = stop;
  setMaxListeners(0, signal);
  const repository = job.repository && new Repository(job.repository.endpoint, job.repository.network, signal);
  const context = { repository, maxLayerBytes: job.maxLayerBytes, signal, onBytes };
  const extractors: Extractor[] = [];
  const results: Promise<UnpackedLayer>[] = [];
  const resultByFolder = new Map<string | undefined, Promise<UnpackedLayer>>();

  /** Resolves when the layer has been read. Its result may still wait for the layers below it. */
  function start(task: LayerJob, index: number): Promise<unknown> {
    const { target, lowers, source, diffId } = task;
    const lowersDone = Promise.resolve(resultByFolder.get(lowers.at(-1)));
    const command = target && asNamespaceRoot([nativeProgram('unpack'), 'extract', target.folder, ...lowers]);
    const extractor = command && new Extractor(command, lowersDone);
    if (extractor) extractors.push(extractor);
    const fed = feedLayer(task, extractor, context);
    const result = fed.then(async (layer) => ({ ...layer, entries: (await extractor?.finish()) ?? 0 }));
    result.catch((error) =>
      stop.abort(
        new UserError(`layer ${(source.digest ?? diffId).slice(0, 19)}: ${errorMessage(error)}`, { cause: error }),
      ),
    );
    results[index] = result;
    if (target) resultByFolder.set(target.folder, result);
    return fed;
  }

  // Tasks start in order, so a layer that waits for a lower one never holds the turn that the lower one needs.
  const layers = new Semaphore(LAYERS_AT_ONCE);
  const startInTurn = (task: LayerJob, index: number): Promise<unknown> =>
    layers.take(async () => signal.aborted || start(task, index));
  const stopAll = (): Promise<unknown> => Promise.all(extractors.map((extractor) => extractor.stop()));
  signal.addEventListener('abort', () => void stopAll());
  try {
    await Promise.allSettled(job.tasks.map(startInTurn));
    await Promise.allSettled(results);
    signal.throwIfAborted();
    return await Promise.all(results);
  } finally {
    repository?.close();
    await stopAll();
  }
}
