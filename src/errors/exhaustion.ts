import { hasCode } from './errors.js';

/** The system's words for a lack of processes, memory, disk space or descriptors. */
export const SHORTAGE_CODES = ['EAGAIN', 'ENOMEM', 'ENOSPC', 'EDQUOT', 'EMFILE', 'ENFILE'] as const;

/** Whether `error`, or what caused it, is a lack that the machine may not have a moment later. */
export function isResourceExhausted(error: unknown): boolean {
  return hasCode(error, ...SHORTAGE_CODES) || (error instanceof Error && isResourceExhausted(error.cause));
}

/** For a `catch` that reads a failure as "there is none" or "it is invalid". A shortage means neither. */
export function rethrowIfExhausted(error: unknown): void {
  if (isResourceExhausted(error)) throw error;
}
