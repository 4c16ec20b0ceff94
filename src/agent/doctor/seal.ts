import type { IsolationGaps } from '../../runtime/contract.js';
import type { Finding } from './finding.js';

/** Which parts of the seal hold with a runtime that has these gaps. */
export function examineSeal({ confinement, network, overlays, underLandlock }: IsolationGaps): Finding[] {
  const limited = (detail: string, remedy: string): Finding => ({
    subject: 'seal',
    verdict: 'limited',
    detail,
    remedy,
  });
  if (confinement)
    return [
      limited(`cannot be enforced, since ${confinement}`, 'Sealed pods wait unless approved with --allow unconfined.'),
    ];
  const lacks = [
    underLandlock &&
      limited(
        `rests on Landlock, under which a task can still ${underLandlock}`,
        'Allow user namespaces and a whole /proc.',
      ),
    network &&
      limited(
        `does not hold for the network, since ${network}`,
        'Sealed pods wait unless approved with --allow node-network.',
      ),
    overlays &&
      limited(
        `cannot keep outputs private in a folder that is also read, since ${overlays}`,
        'Give --read and --create different folders.',
      ),
  ].flatMap((finding) => finding || []);
  if (lacks.length > 0) return lacks;
  const detail = 'approvals, grants of data and the sealed network can all be enforced';
  return [{ subject: 'seal', verdict: 'ok', detail }];
}
