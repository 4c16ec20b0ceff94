import { UserError } from '../../errors/errors.js';
import type { LogOptions } from '../../pod-api/runner.js';

const RFC_3339 = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[+-]\d\d:\d\d)$/;

/** A parameter that cannot be read at all (`Malformed`), or whose value makes no sense (`Invalid`). */
export class LogQueryError extends UserError {
  override readonly name = 'LogQueryError';
  readonly code: 'Malformed' | 'Invalid';

  constructor(code: 'Malformed' | 'Invalid', message: string) {
    super(message);
    this.code = code;
  }
}

/** Reads the parameters of Kubernetes' `PodLogOptions`. */
export function parseLogOptions(query: URLSearchParams): LogOptions {
  const isSet = (name: string): boolean => !/^(?:0|false)$/i.test(query.get(name) ?? 'false');
  const count = (name: string, least: number): number | undefined => {
    const text = query.get(name);
    if (!text) return undefined;
    if (!/^-?\d+$/.test(text)) throw new LogQueryError('Malformed', `${name} must be a whole number`);
    if (Number(text) < least) throw new LogQueryError('Invalid', `${name} must be at least ${least}`);
    return Number(text);
  };
  return {
    follow: isSet('follow'),
    previous: isSet('previous'),
    timestamps: isSet('timestamps'),
    // `tail` is the old spelling.
    tailLines: count('tailLines', 0) ?? (query.get('tail') === 'all' ? undefined : count('tail', 0)),
    limitBytes: count('limitBytes', 1),
    since: parseSince(count('sinceSeconds', 1), query.get('sinceTime')),
    stream: parseStream(query.get('stream') || 'All'),
  };
}

function parseSince(seconds: number | undefined, time: string | null): number | undefined {
  if (!time) return seconds && Date.now() - seconds * 1000;
  if (seconds) throw new LogQueryError('Invalid', 'at most one of sinceTime and sinceSeconds may be given');
  if (RFC_3339.test(time) && !Number.isNaN(Date.parse(time))) return Date.parse(time);
  throw new LogQueryError('Malformed', 'sinceTime must be a time such as 2025-01-02T15:04:05Z');
}

function parseStream(name: string): LogOptions['stream'] {
  if (name === 'Stdout') return 'stdout';
  if (name === 'Stderr') return 'stderr';
  if (name === 'All') return undefined;
  throw new LogQueryError('Invalid', 'stream must be All, Stdout or Stderr');
}
