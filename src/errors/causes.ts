import { hasCode } from './errors.js';

/** The known causes of a pod's failure to start or to keep running. `agent why --json` shows them, so none is renamed. */
export type CauseCode =
  | `registry-${'login' | 'login-refused' | 'tls' | 'unreachable'}`
  | `image-${'not-found' | 'misnamed' | 'absent' | 'name-invalid' | 'pull'}`
  | 'wrong-processor'
  | 'missing-object'
  | 'missing-key'
  | 'claim-unbound'
  | 'host-path'
  | 'needs-control-plane'
  | 'runs-as-root'
  | 'no-command'
  | 'disk-full'
  | 'unplaced'
  | 'port-taken'
  | 'command-not-found'
  | 'not-executable'
  | 'missing-interpreter'
  | 'missing-loader'
  | 'crlf-script'
  | 'no-shebang'
  | 'probe-port'
  | 'working-directory'
  | 'liveness-probe'
  | 'startup-probe'
  | 'post-start-hook'
  | 'node-out-of-memory';

export interface Cause {
  code: CauseCode;
  /** What it is about, such as a missing key and its ConfigMap. src/explain/causes.ts shows which each code takes. */
  names?: string[];
}

const causes = new WeakMap<Error, Cause>();

/** Gives an error a cause code, which stays with it when another error wraps it as its `cause`. */
export function withCause<E extends Error>(error: E, code: CauseCode, ...names: string[]): E {
  causes.set(error, { code, names });
  return error;
}

/** The outermost cause code of an error and those that it wraps. */
export function findCause(error: unknown): Cause | undefined {
  if (!(error instanceof Error)) return undefined;
  return causes.get(error) ?? (hasCode(error, 'ENOSPC') ? { code: 'disk-full' } : findCause(error.cause));
}
