// What a status says beyond kubelet's words, so that a remote control plane learns the cause too.
import { ARCHITECTURE } from '../../images/oci/platform.js';
import type { Run, Termination } from '../../pod-api/record.js';

/** The kernel's word for a program that it cannot run. */
export const WRONG_FORMAT = /exec format error/i;
export const WRONG_PROCESSOR = `The program was not built for this machine's processor (${ARCHITECTURE}), or is a script with no "#!" line`;

const MAX_EXCERPT_LENGTH = 256;

/** A workload's output, fit for a condition's message. */
export function truncateOutput(text: string): string {
  const line = text.replace(/\s+/g, ' ').trim().replace(/:$/, '');
  return line.length > MAX_EXCERPT_LENGTH ? `${line.slice(0, MAX_EXCERPT_LENGTH)}...` : line;
}

export function describeTermination({ exitCode, reason, message, cause }: Termination): string {
  const detail = cause ?? (reason === 'StartError' && message && truncateOutput(message));
  return `its last run ended with code ${exitCode} (${reason})${detail ? `: ${detail}` : ''}`;
}

/** Why a container is not ready, where its own status may not show it. */
export function findHiddenCause(run: Run | undefined): string | undefined {
  return run?.end ? run.end.cause : (run?.stopFor?.evidence ?? run?.probeFailure);
}
