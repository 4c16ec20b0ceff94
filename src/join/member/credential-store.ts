import type { Invitation } from './invitation.js';
import type { Membership } from './membership.js';

/** Where a machine finds its invitation and keeps its own credential: in files, or in the cluster that it runs in. */
export interface CredentialStore {
  /** Where the credential is kept, for messages. */
  readonly place: string;
  /** What an operator does to give this machine a new token. */
  readonly howToRejoin: string;
  load(): Promise<Membership | undefined>;
  save(membership: Membership): Promise<void>;
  /** Undefined if there is none, or it has been forgotten. */
  invitation(): Promise<Invitation | undefined>;
  forgetInvitation(): Promise<void>;
  /** The same at every start, and for no other machine. */
  clientId(nodeName: string): Promise<string>;
  /** Closes its connections, until it is next used. */
  disconnect(): void;
}
