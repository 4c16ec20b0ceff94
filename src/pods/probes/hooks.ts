import type { IHTTPGetAction, ILifecycleHandler } from 'kubernetes-models/v1';
import { hasCode } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import { httpCallOf, httpGet } from './http.js';
import { MAX_OUTPUT_BYTES, type Target } from './target.js';

/** Runs a postStart or preStop handler. It has no time limit of its own: `signal` ends it, and it then fails. */
export async function runHook(handler: ILifecycleHandler, target: Target, signal: AbortSignal): Promise<void> {
  if (handler.exec) return runCommand(handler.exec.command ?? [], target, signal);
  if (handler.httpGet) return callHttp(handler.httpGet, target, signal);
  if (!handler.sleep) throw new Error('a lifecycle hook must be exec, httpGet or sleep');
  await sleep(handler.sleep.seconds * 1000, signal);
  signal.throwIfAborted();
}

async function runCommand(command: string[], { runtime, containerId }: Target, signal: AbortSignal): Promise<void> {
  const { exitCode, stderr } = await runtime.runHook(containerId, command, signal);
  if (exitCode === 0) return;
  throw new Error(
    `command '${command.join(' ')}' exited with ${exitCode}: ${stderr.toString('utf8', 0, MAX_OUTPUT_BYTES)}`,
  );
}

/** As with kubelet, any answer is a success, and a server that does not speak TLS is asked again without it. */
async function callHttp(action: IHTTPGetAction, target: Target, signal: AbortSignal): Promise<void> {
  try {
    await httpGet(httpCallOf(action, target, 'lifecycle'), signal);
  } catch (error) {
    if (action.scheme !== 'HTTPS' || !(error instanceof Error && hasCode(error.cause, 'EPROTO'))) throw error;
    const httpHeaders = action.httpHeaders?.filter(({ name }) => name.toLowerCase() !== 'authorization');
    await callHttp({ ...action, scheme: 'HTTP', httpHeaders }, target, signal);
  }
}
