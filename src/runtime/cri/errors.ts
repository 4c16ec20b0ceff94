import { type ServiceError, status } from '@grpc/grpc-js';
import { errorMessage, hasCode } from '../../errors/errors.js';
import { InvalidReference } from '../../images/reference.js';
import { RuntimeError, type RuntimeErrorCode } from '../contract.js';

const STATUSES: Record<RuntimeErrorCode, status> = {
  NotFound: status.NOT_FOUND,
  AlreadyExists: status.ALREADY_EXISTS,
  Invalid: status.INVALID_ARGUMENT,
  WrongState: status.FAILED_PRECONDITION,
  Timeout: status.DEADLINE_EXCEEDED,
  Unavailable: status.UNAVAILABLE,
  Failed: status.UNKNOWN,
  StartFailed: status.UNKNOWN,
};

const CODES = Object.keys(STATUSES) as RuntimeErrorCode[];

/** containerd sends these as UNKNOWN or, a reserved name in version 2, as FAILED_PRECONDITION. Only their words tell them apart. */
const WORDINGS: [RegExp, RuntimeErrorCode][] = [
  [/^failed to reserve (container|sandbox) name/, 'AlreadyExists'],
  [
    /^(failed to (set starting state for container \S+|exec in container): )?container is (already in|in|not) /,
    'WrongState',
  ],
  [/^server is not initialized yet/, 'Unavailable'],
  // A machine that has run short of something is no fault of the request, and may recover.
  [/no space left on device|too many open files|resource temporarily unavailable/i, 'Unavailable'],
];

/** A call whose answer was cut off may have been carried out all the same. */
const CUT_OFF = [status.CANCELLED, status.INTERNAL];

export function toStatus(error: unknown): { code: status; details: string } {
  const details = errorMessage(error);
  if (error instanceof RuntimeError) return { code: STATUSES[error.code], details };
  return { code: error instanceof InvalidReference ? status.INVALID_ARGUMENT : status.UNKNOWN, details };
}

export function fromStatus({ code, details }: Pick<ServiceError, 'code' | 'details'>): RuntimeErrorCode {
  if (CUT_OFF.includes(code)) return 'Unavailable';
  const isVague = code === status.UNKNOWN || code === status.FAILED_PRECONDITION;
  const byWording = isVague ? WORDINGS.find(([wording]) => wording.test(details))?.[1] : undefined;
  return byWording ?? CODES.find((name) => STATUSES[name] === code) ?? 'Failed';
}

/** Whether a call failed because the server has no such call. */
export function isUnimplemented(error: unknown): boolean {
  return error instanceof RuntimeError && (error.cause as ServiceError | undefined)?.code === status.UNIMPLEMENTED;
}

/** For the `catch` of a stop or a removal. */
export function unlessGone(error: unknown): void {
  if (!hasCode(error, 'NotFound')) throw error;
}
