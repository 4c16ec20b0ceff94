import type { ServerResponse } from 'node:http';
import { allContainers } from '../../pod-api/pod.js';
import { type LogOptions, PodAccessError } from '../../pod-api/runner.js';
import { findNewest, findRetainedLog, listLogFolders } from '../../pods/logs/folders.js';
import { LogQueryError, parseLogOptions } from '../../pods/logs/query.js';
import { readLog } from '../../pods/logs/read.js';
import { HttpError } from './errors.js';
import { findPod, type KubeletRequest, type ServedNode } from './route.js';

/** Unlike kubelet, also answers for a pod that is gone, as long as its logs are kept. */
export async function serveContainerLogs(
  { params, query }: KubeletRequest,
  response: ServerResponse,
  served: ServedNode,
): Promise<void> {
  const { namespace, name, container = '' } = params;
  const options = parseOptions(query);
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
  const folders = listLogFolders(served.layout.podLogs).filter(
    (each) => each.namespace === namespace && each.name === name,
  );
  const folder = findNewest(folders.filter(({ uid }) => !isHidden(uid, served)));
  const path = folder && findRetainedLog(folder, container, options.previous);
  if (!folder || !path) throw new HttpError(404, `pod "${name}" does not exist`);
  served.pods().checkAccess(folder.uid, 'logs');
  return readLog(path, options, response, gone.signal);
}

/** A pod that is gone may have been the owner's own, so a refusal must not show that it existed. */
function isHidden(uid: string, { hidesOwnPods, preferredSource, pods }: ServedNode): boolean {
  if (!hidesOwnPods) return false;
  const view = [...pods().list(), ...pods().recentlyDropped()].find(({ pod }) => pod.metadata.uid === uid);
  if (view) return view.source !== preferredSource;
  try {
    pods().checkAccess(uid, 'logs');
    return false;
  } catch (error) {
    if (error instanceof PodAccessError) return true;
    throw error;
  }
}

function parseOptions(query: URLSearchParams): LogOptions {
  try {
    return parseLogOptions(query);
  } catch (error) {
    throw error instanceof LogQueryError ? new HttpError(error.code === 'Malformed' ? 400 : 422, error.message) : error;
  }
}
