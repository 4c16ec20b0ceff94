// The Services of all local sources, each with the cluster IP and node ports that an API server would give it.
import { isIPv4 } from 'node:net';
import { errorMessage } from '../errors/errors.js';
import type { Endpoints, Service } from '../kube/types.js';
import type { ServedServices, ServiceFault } from '../pod-api/services.js';
import {
  DNS_ADDRESS,
  isPodAddress,
  isRoutable,
  NODE_PORTS,
  pickFree,
  type Range,
  SERVICE_ADDRESSES,
} from './addresses.js';

export interface RegisteredService {
  service: Service;
  endpoints?: Endpoints;
}

interface Entry extends RegisteredService {
  /** None for one that an earlier agent served. */
  source?: string;
}

export class ServiceRegistry {
  /** By `NAMESPACE/NAME`. */
  #entries: Map<string, Entry>;

  /** `inherited` are served until a source gives Services of their names, or until `dropInherited`. */
  constructor(inherited: RegisteredService[] = []) {
    this.#entries = new Map(inherited.map((entry) => [formatKey(entry.service), entry]));
  }

  list(): RegisteredService[] {
    return [...this.#entries.values()].map(({ service, endpoints }) => ({ service, endpoints }));
  }

  dropInherited(): void {
    for (const [key, { source }] of this.#entries) if (source === undefined) this.#entries.delete(key);
  }

  /** Replaces one source's Services. A Service keeps what it was given before, but gets none of `busyPorts`. */
  set(source: string, services: Service[], endpoints: Endpoints[], busyPorts: ReadonlySet<number>): ServedServices {
    const before = this.#entries;
    const keys = new Set(services.map(formatKey));
    this.#entries = new Map(
      [...before].filter(([key, entry]) => (entry.source === undefined ? !keys.has(key) : entry.source !== source)),
    );
    const endpointsByKey = new Map(endpoints.map((it) => [formatKey(it), it]));
    const pool = new Pool(this.list(), services, before, busyPorts);
    const served: ServedServices = { services: [], faults: [] };
    for (const given of services) {
      const key = formatKey(given);
      try {
        if (this.#entries.has(key)) throw new Error('a Service of that name exists already; rename one of the two');
        const service = allocate(given, before.get(key)?.service, pool);
        this.#entries.set(key, { source, service, endpoints: endpointsByKey.get(key) });
        served.services.push(service);
      } catch (error) {
        served.faults.push(describeFault(given, errorMessage(error)));
      }
    }
    return served;
  }
}

export function describeFault({ metadata: { namespace = 'default', name } }: Service, message: string): ServiceFault {
  return { namespace, name, message };
}

function formatKey({ metadata }: Service | Endpoints): string {
  return `${metadata.namespace}/${metadata.name}`;
}

/** A cluster IP or a node port. */
type Claim = string | number;

function listClaims({ spec }: Service): Claim[] {
  const claims = [spec?.clusterIP || spec?.clusterIPs?.[0], ...(spec?.ports ?? []).map(({ nodePort }) => nodePort)];
  return claims.filter((claim): claim is Claim => Boolean(claim) && claim !== 'None');
}

class Pool {
  readonly #holders = new Map<Claim, string>([[DNS_ADDRESS, 'kube-system/kube-dns']]);
  /** What a Service that comes later in the list asks for, and what it had. */
  readonly #asked: Set<Claim>;
  readonly #had: Set<Claim>;
  readonly #busy: ReadonlySet<Claim>;

  constructor(others: RegisteredService[], given: Service[], before: Map<string, Entry>, busy: ReadonlySet<Claim>) {
    for (const { service } of others)
      for (const claim of listClaims(service)) this.#holders.set(claim, formatKey(service));
    this.#asked = new Set(given.flatMap(listClaims));
    this.#had = new Set([...before.values()].flatMap(({ service }) => listClaims(service)));
    this.#busy = busy;
  }

  /** Gives `holder` what it asks for, else what it had, else something free. */
  take<T extends Claim>(range: Range<T>, holder: string, asked: T | undefined, had: T | undefined): T {
    const other = asked ? (this.#holders.get(asked) ?? holder) : holder;
    if (other !== holder) throw new Error(`the Service ${other} has the ${range.name} ${asked}; choose another`);
    const isTaken = (value: T): boolean => this.#asked.has(value) || this.#busy.has(value) || this.#holders.has(value);
    const kept = had && !isTaken(had) ? had : undefined;
    const value = asked || kept || pickFree(range, holder, (it) => isTaken(it) || this.#had.has(it));
    this.#holders.set(value, holder);
    return value;
  }
}

function allocate(service: Service, before: Service | undefined, pool: Pool): Service {
  const key = formatKey(service);
  const spec = { ...service.spec, type: service.spec?.type || 'ClusterIP' };
  if (spec.type === 'ExternalName') return { ...service, spec };

  const asked = spec.clusterIP || spec.clusterIPs?.[0];
  if (asked && asked !== 'None' && !(isIPv4(asked) && isRoutable(asked) && !isPodAddress(asked))) {
    throw new Error(`${asked} cannot be a cluster IP here; leave clusterIP out, and one is chosen`);
  }
  if (spec.ports?.some(({ protocol }) => protocol === 'SCTP')) throw new Error('SCTP is not carried; use TCP or UDP');
  const had = before?.spec?.clusterIP === 'None' ? undefined : before?.spec?.clusterIP;
  const clusterIP = asked === 'None' ? asked : pool.take(SERVICE_ADDRESSES, key, asked, had);

  const ports = (spec.ports ?? []).map((port) => {
    const hadPort = before?.spec?.ports?.find(({ name }) => name === port.name)?.nodePort;
    return {
      ...port,
      protocol: port.protocol || 'TCP',
      targetPort: port.targetPort || port.port,
      nodePort: spec.type === 'ClusterIP' ? undefined : pool.take(NODE_PORTS, key, port.nodePort, hadPort),
    };
  });
  return { ...service, spec: { ...spec, clusterIP, clusterIPs: [clusterIP], ports } };
}
