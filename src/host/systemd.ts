import { runNative } from './native.js';
import { nativeProgram } from './package.js';

/** Sends a state such as `READY=1` to the service manager, if one listens. */
export async function notifySystemd(state: string, socket = process.env.NOTIFY_SOCKET): Promise<void> {
  if (socket) await runNative([nativeProgram('keeper'), 'notify', state], { env: { NOTIFY_SOCKET: socket } });
}
