import type { ServerResponse } from 'node:http';
import { allContainers } from '../../pod-api/pod.js';
import type { LogOptions } from '../../pod-api/runner.js';
import { findNewest, keptLog, listLogFolders } from '../../pods/logs/folders.js';
import { LogQueryError, logOptionsIn } from '../../pods/logs/query.js';
import { readLog } from '../../pods/logs/read.js';
import { HttpError } from './errors.js';
import { findPod, type KubeletRequest, type ServedNode } from './route.js';

/** Unlike kubelet, also answers for a pod that is gone, as long as its logs are kept. */
export async function containerLogs(
  { params, query }: KubeletRequest,
  response: ServerResponse,
  served: ServedNode,
): Promise<void> {
  const { namespace, name, container = '' } = params;
  const options = optionsIn(query);
  const gone = new AbortController();
  response.setHeader('content-type', 'text/plain').once('close', () => gone.abort());

  const pod = findPod(params, served)?.pod;
  if (pod) {
    served.pods().checkAccess(pod.metadata.uid, 'logs');
    if (!allContainers(pod.spec).some((each) => each.name === container)) {
      throw new HttpError(404, `container "${container}" not found in pod "${name}"`);
    }
    return served.pods().logs({ podUid: pod.metadata.uid, container }, options, response, gone.signal);
  }
  const folders = listLogFolders(served.layout.podLogs);
  const folder = findNewest(folders.filter((each) => each.namespace === namespace && each.name === name));
  const path = folder && keptLog(folder, container, options.previous);
  if (!folder || !path) throw new HttpError(404, `pod "${name}" does not exist`);
  served.pods().checkAccess(folder.uid, 'logs');
  return readLog(path, options, response, gone.signal);
}

function optionsIn(query: URLSearchParams): LogOptions {
  try {
    return logOptionsIn(query);
  } catch (error) {
    throw error instanceof LogQueryError ? new HttpError(error.code === 'Malformed' ? 400 : 422, error.message) : error;
  }
}
