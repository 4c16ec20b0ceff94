import type { IHTTPGetAction, ILifecycleHandler } from 'kubernetes-models/v1';
import { hasCode } from '../../errors/errors.js';
import { sleep } from '../../time/timers.js';
import { httpGet } from './http.js';
import { buildRequest } from './http-message.js';
import { MAX_OUTPUT_BYTES, type Target } from './target.js';

/** What OpenSSL makes of a plain HTTP answer, by version. */
const NOT_TLS = ['EPROTO', 'ERR_SSL_WRONG_VERSION_NUMBER', 'ERR_SSL_PACKET_LENGTH_TOO_LONG'];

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
    // The work may go on until the body ends, but how that ends does not matter.
    await httpGet(buildRequest(action, target, 'lifecycle'), target, signal, (response) =>
      response.readBody().catch(() => {}),
    );
    signal.throwIfAborted();
  } catch (error) {
    if (action.scheme !== 'HTTPS' || !(error instanceof Error && hasCode(error.cause, ...NOT_TLS))) throw error;
    const httpHeaders = action.httpHeaders?.filter(({ name }) => name.toLowerCase() !== 'authorization');
    await callHttp({ ...action, scheme: 'HTTP', httpHeaders }, target, signal);
  }
}
