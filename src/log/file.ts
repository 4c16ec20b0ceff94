import { errorMessage, UsageError } from '../errors/errors.js';
import { RotatingFile, type Rotation } from '../host/rotating-file.js';
import type { Logs } from './logs.js';

/** Copies the log to a rotated file, until the returned function is called. A full disk loses records, nothing more. */
export function logToFile(logs: Logs, path: string, rotation: Rotation): () => void {
  const file = new RotatingFile(path, rotation);
  try {
    file.open();
  } catch (cause) {
    throw new UsageError(`cannot open the log file: ${errorMessage(cause)}; name another with --log-file`, { cause });
  }
  let failing = false;
  const removeSink = logs.addSink((line) => {
    try {
      file.append(line);
      failing = false;
    } catch (error) {
      if (failing) return;
      failing = true;
      logs.for('log').warn(`cannot write to ${path}: ${errorMessage(error)}`);
    }
  });
  return () => {
    removeSink();
    file.close();
  };
}
