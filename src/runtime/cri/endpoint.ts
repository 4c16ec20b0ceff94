import { resolve } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { MAX_SOCKET_PATH_BYTES } from '../../host/socket-path.js';

/** The absolute path of a socket that is written as a path or as `unix://PATH`. */
export function parseSocketPath(endpoint: string): string {
  const written = endpoint.replace(/^unix:(\/\/)?/i, '');
  if (!written || /^[a-z][a-z\d+.-]*:\/\//i.test(written)) {
    throw new UserError(`CRI endpoint "${endpoint}" is not a Unix socket; write it as /PATH or unix:///PATH`);
  }
  const path = resolve(written);
  if (Buffer.byteLength(path) > MAX_SOCKET_PATH_BYTES) {
    throw new UserError(`socket ${path} is longer than ${MAX_SOCKET_PATH_BYTES} bytes; choose a shorter path`);
  }
  return path;
}
