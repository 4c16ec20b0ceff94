// Tells the owner what would allow something that the relay refused.
import {
  formatHostPort,
  GATEWAY_PORT,
  GATEWAY_TLS_PORT,
  isKusciaService,
  parseDomain,
  parseHostPort,
} from './hosts.js';
import type { Refusal } from './protocol.js';
import { describeClash, type NetworkRules } from './rules.js';

export interface Remedy {
  /** For `agent approve`, and safe to paste into a shell. It ends in `PORT` if the pod never got to name one. */
  flag?: string;
  /** Why no flag helps, or what to weigh before giving it. */
  note?: string;
}

const DATAMESH_GRPC_PORT = 8071;

export function suggestGrant(rules: NetworkRules, refusal: Omit<Refusal, 'count'>): Remedy {
  if (refusal.reason) return { note: refusal.reason };
  // The pod chose this text.
  const { host } = parseHostPort(formatHostPort({ host: refusal.host })) ?? {};
  if (host === undefined) return { note: 'it is not a host name' };

  const omission = rules.omitted.find((it) => it.host === host && (refusal.port ?? it.port) === it.port);
  if (omission?.isFinal) return { note: omission.reason };

  const port = refusal.port ?? omission?.port ?? guessPort(rules, host);
  if (port !== undefined && rules.ownPorts.includes(port)) return { note: describeClash(port) };
  if (omission?.peer) return { flag: `--peer ${omission.peer}` };
  if (rules.isDomain && port === GATEWAY_TLS_PORT && host.endsWith('.svc')) {
    return { note: "requests to the gateway's TLS port cannot be checked; use port 80" };
  }
  const target = port === undefined ? `${formatHostPort({ host })}:PORT` : formatHostPort({ host, port });
  const flag = `--reach ${target.startsWith('[') ? `'${target}'` : target}`;
  if (!rules.isDomain || !isKusciaService(host)) return { flag };
  const lends = "it is a part of Kuscia, where the app would act with the domain's own rights";
  return { flag, note: /^data(mesh|proxy)\b/.test(host) ? 'DataMesh then decides which data the app gets' : lends };
}

function guessPort({ isDomain }: NetworkRules, host: string): number | undefined {
  if (!isDomain) return undefined;
  if (host === 'datamesh') return DATAMESH_GRPC_PORT;
  return parseDomain(host) ? GATEWAY_PORT : undefined;
}
