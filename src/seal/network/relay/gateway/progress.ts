// A task's progress reports. They go to the control plane and have room for any text, so only a percentage is sent on.
import { request } from 'node:http';
import type { Readable } from 'node:stream';
import { errorMessage } from '../../../../errors/errors.js';
import { LIMITS } from '../../limits.js';
import { describeFailure, type Gateway, type LocalReply, type RequestHead, type Route } from './gateway.js';

const PATH = '/report/progress';
const TIMEOUT_MS = 30_000;
const ACCEPTED: LocalReply = { status: 200, message: JSON.stringify({ status: { code: 0, message: 'success' } }) };

/** Never rejects. The report is for the pod's own task, whichever one its path names. */
export async function reportProgress(
  gateway: Gateway,
  route: Route,
  taskId: string,
  { method, path }: RequestHead,
  body: Readable,
): Promise<LocalReply> {
  const { destination, authority, meter } = route;
  if (method !== 'POST' || path.split('?')[0] !== PATH) return gateway.refuse(403, destination);
  const progress = await readProgress(body);
  if (progress === undefined) {
    return gateway.refuse(400, destination, 'a progress report must be JSON, with a "progress" from 0 to 1');
  }
  // Kuscia ignores progress that does not grow. Doing the same here bounds what a task can spell out in reports.
  const percent = Math.round(progress * 100);
  if (percent <= gateway.reportedPercent) return ACCEPTED;
  gateway.reportedPercent = percent;

  const report = JSON.stringify({ progress: percent / 100 });
  meter.sent(report.length);
  return new Promise((resolve) => {
    const options = {
      method,
      path: `${PATH}?task_id=${encodeURIComponent(taskId)}`,
      headers: { host: authority, 'content-type': 'application/json' },
      createConnection: () => gateway.dial(destination),
      signal: AbortSignal.timeout(TIMEOUT_MS),
    };
    request(options, (response) => {
      response.destroy();
      resolve(response.statusCode === 200 ? ACCEPTED : describeFailure(route, `status ${response.statusCode}`));
    })
      .on('error', (error) => resolve(describeFailure(route, errorMessage(error))))
      .end(report);
  });
}

async function readProgress(body: Readable): Promise<number | undefined> {
  try {
    let text = '';
    for await (const chunk of body.iterator({ destroyOnReturn: false })) {
      text += (chunk as Buffer).toString('latin1');
      if (text.length > LIMITS.progressReportBytes) return undefined;
    }
    const { progress = 0 } = JSON.parse(text) as { progress?: unknown };
    return typeof progress === 'number' && progress >= 0 && progress <= 1 ? progress : undefined;
  } catch {
    return undefined;
  }
}
