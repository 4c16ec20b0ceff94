import { UsageError } from '../errors/errors.js';

/** Applies `NAME=VALUE` changes in order. `$X` and `${X}` in a value stand for `X` so far; `NAME` or `NAME=` unsets. */
export function appendEnv(changes: string[], env: NodeJS.ProcessEnv): void {
  for (const change of changes) {
    const [name = '', ...rest] = change.split('=');
    const value = rest.join('=');
    if (!name) throw new UsageError('--append-env needs a name before the "=", as in PATH=$PATH:/opt/bin');
    if (!value) delete env[name];
    else {
      env[name] = value.replace(/\$(?:\{([^}]*)\}|(\w+))/g, (_, braced?: string, bare?: string) => {
        const source = braced ?? bare ?? '';
        return Object.hasOwn(env, source) ? (env[source] ?? '') : '';
      });
    }
  }
}
