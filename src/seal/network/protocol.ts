// What the seal's relay is asked beyond attaching pods, and what it answers.
import type { HostPort } from './hosts.js';

export interface UsageQuery {
  podUid: string;
}

export interface NetworkUsage {
  outbound: Traffic[];
  /** By the client's address and the pod's port. Clients past the limit count as the host `others`. */
  inbound: Traffic[];
  refused: Refusal[];
  /** Refusals that did not fit in the list. */
  refusedUnlisted: number;
  /** A relay was killed while counting, or could not save: the numbers are lower bounds. */
  incomplete: boolean;
}

export interface Traffic extends Required<HostPort> {
  connections: number;
  /** From the pod, and to it. Through the gateway, these count headers and bodies without their framing. */
  bytesSent: number;
  bytesReceived: number;
  /** Why it could not be reached, the last time that it could not. */
  lastError?: string;
}

export interface Refusal {
  kind: 'dns' | 'tcp' | 'http' | 'limit';
  /** As the pod gave it, so it may be any printable text. Empty if there was none. */
  host: string;
  port?: number;
  /** Set if the cause was something other than a missing grant. */
  reason?: string;
  count: number;
}
