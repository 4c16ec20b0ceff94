// Whether an approval covers what a pod asks for. Pure.
import { tryParseReference } from '../../images/reference.js';
import { ANY_PEER, type Approval, hasExpired, PEER } from './approval.js';
import type { Request } from './request.js';

/** Why an approval of the right app does not cover a request. */
export interface Shortfall {
  /** As a clause. */
  cause: string;
  /** The flag of `agent approve` that would mend it, if one would. */
  flag?: string;
}

export type Selection =
  | { approval: Approval }
  /** `nearest` is the approval that lacks the least; none if the app has no approval at all. */
  | { approval?: undefined; nearest?: Approval; shortfalls: Shortfall[] };

export interface SelectionContext {
  now: number;
  /** Why an input does not satisfy that approval's schema, if it does not. */
  checkInput: (approval: Approval, input: string) => string | undefined;
  /** What else keeps the node from honouring an approval. */
  checkGrants?: (approval: Approval) => Shortfall[];
}

const NO_GRANTS = { peers: [], allow: [] };

/** Of those that cover the request: one for this pod before one for its app, that before one for images, then the newest. */
export function selectApproval(request: Request, approvals: Approval[], context: SelectionContext): Selection {
  const rank = ({ once, fingerprint }: Approval): number =>
    Number(once !== undefined) + Number(fingerprint !== undefined);
  const candidates = approvals
    .filter((approval) => isForApp(approval, request))
    .sort(
      (a, b) => rank(b) - rank(a) || Date.parse(b.approvedAt) - Date.parse(a.approvedAt) || (a.name < b.name ? -1 : 1),
    );
  let nearest: { nearest?: Approval; shortfalls: Shortfall[] } = {
    shortfalls: listShortfalls(request, NO_GRANTS),
  };
  for (const approval of candidates) {
    const shortfalls = [
      // The grants of an approval that has expired must all be given again.
      ...(hasExpired(approval, context.now)
        ? [{ cause: `it expired at ${approval.expiresAt}` }, ...listShortfalls(request, NO_GRANTS)]
        : listShortfalls(request, approval)),
      ...checkInputs(request, approval, context),
      ...(context.checkGrants?.(approval) ?? []),
    ];
    if (shortfalls.length === 0) return { approval };
    if (!nearest.nearest || shortfalls.length < nearest.shortfalls.length) nearest = { nearest: approval, shortfalls };
  }
  return nearest;
}

/** The parties and rights that a request has and the grants lack. */
export function listShortfalls(
  { task, needs }: Request,
  { peers, allow }: Pick<Approval, 'peers' | 'allow'>,
): Shortfall[] {
  const ungranted = peers.includes(ANY_PEER) ? [] : task.parties.filter((party) => !peers.includes(party));
  return [
    ...ungranted.map(describeUngrantedParty),
    ...needs
      .filter(({ rights }) => !rights.some((right) => allow.includes(right)))
      .map(({ rights: [right], cause }) => ({ cause, flag: `--allow ${right}` })),
  ];
}

/** The command that would let a pod run, for the owner to paste. */
export function formatApproveCommand(podName: string, shortfalls: Shortfall[]): string {
  return ['agent approve', podName, ...new Set(shortfalls.flatMap(({ flag }) => flag ?? []))].join(' ');
}

/** The control plane chose the name, so only a domain's ID may become a part of a command. */
function describeUngrantedParty(party: string): Shortfall {
  return PEER.test(party) && party !== ANY_PEER
    ? { cause: `${party} takes part`, flag: `--peer ${party}` }
    : { cause: `${JSON.stringify(party)} takes part, and is not a domain's ID` };
}

function isForApp({ fingerprint, images, once }: Approval, request: Request): boolean {
  if (once && once.podUid !== request.podUid) return false;
  if (images === undefined) return fingerprint === request.fingerprint;
  return Object.values(request.images).every(({ name }) => matchesImage(images, name));
}

/** The name is matched as the pod wrote it and in full, as `docker.io/library/alpine:latest`. */
export function matchesImage(pattern: string, name: string): boolean {
  const literals = pattern.split('*').map((part) => part.replace(/\W/g, '\\$&'));
  // A name may carry a digest, which then decides the image. So only a pattern's own last star may cover one.
  const expression = new RegExp(`^${literals.join('[^@]*')}${pattern.endsWith('*') ? '(@.*)?' : ''}$`);
  const full = tryParseReference(name)?.full;
  return full !== undefined && (expression.test(name) || expression.test(full));
}

function checkInputs({ task }: Request, approval: Approval, { checkInput }: SelectionContext): Shortfall[] {
  if (approval.once && approval.once.inputDigest !== task.inputDigest)
    return [{ cause: 'the input is not the one that was approved' }];
  if (approval.inputSchema === undefined) return [];
  if (task.inputs.length === 0) return [{ cause: 'it has a schema for the input, and the pod has no input' }];
  return task.inputs.flatMap((input) => {
    const fault = checkInput(approval, input);
    return fault ? { cause: `the input does not satisfy its schema: ${fault}` } : [];
  });
}
