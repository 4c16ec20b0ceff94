/** The peer sent something that its protocol forbids, or passed a limit. The connection cannot go on. */
export class ProtocolError extends Error {
  override readonly name = 'ProtocolError';
}

/** The far end of a stream refused it, reported a failure, or went away before it was done. */
export class RemoteError extends Error {
  override readonly name = 'RemoteError';
}
