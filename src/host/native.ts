import { once } from 'node:events';
import { spawn } from './children.js';

export interface NativeOptions {
  /** An open file that the program gets as descriptor 3. */
  fd?: number;
  env?: NodeJS.ProcessEnv;
  signal?: AbortSignal;
}

/** The code with which the native programs exit after writing what went wrong. */
const FAILURE_EXIT_CODE = 125;

/**
 * Runs a one-shot native command and returns its exit code, or fails with its message.
 * These run on every node, so they do without execa and the 10 MB that loading it costs.
 */
export async function runNative([program = '', ...args]: string[], options: NativeOptions = {}): Promise<number> {
  const child = spawn(program, args, {
    stdio: ['ignore', 'ignore', 'pipe', options.fd ?? 'ignore'],
    env: { PATH: process.env.PATH, ...options.env },
    signal: options.signal,
  });
  let complaint = '';
  child.stderr?.setEncoding('utf8').on('data', (text: string) => {
    complaint += text;
  });
  const [code, signal] = (await once(child, 'close')) as [number | null, string | null];
  if (code === null) throw new Error(`${program} was ended by ${signal}`);
  if (code === FAILURE_EXIT_CODE) throw new Error(complaint.trim());
  return code;
}
