import type { RegistryLogin } from '../contract.js';
import { canonicalRegistry, IMPLIED_REGISTRY, type Reference } from '../reference.js';

/** How to reach one registry. */
export interface RegistrySettings {
  /** `host` or `host:port`, as image names spell it. `http://` before it stands for `plainHttp`. */
  host: string;
  username?: string;
  password?: string;
  /** Speak HTTP, with no encryption. */
  plainHttp?: boolean;
  /** Speak HTTPS, but accept any certificate. */
  skipVerify?: boolean;
  /** Certificates to trust beside the machine's. */
  caFile?: string;
  certFile?: string;
  keyFile?: string;
  /** Tried in order before the registry itself. Each is `[http://]host[:port][/project]`. */
  mirrors?: string[];
}

export interface NetworkSettings {
  registries?: RegistrySettings[];
  /** A proxy's URL, in place of `HTTPS_PROXY` and `HTTP_PROXY`. `NO_PROXY` still applies. */
  proxy?: string;
  /** How long a server may stay silent; 30 s unless given. */
  stallMs?: number;
}

/** One place from which a repository can be pulled. It is plain data, since another process continues the pull. */
export interface Endpoint {
  /** The name under which its settings and logins are found. */
  registry: string;
  origin: string;
  repository: string;
  /** For a mirror, the registry that it stands in for. */
  mirrorOf?: string;
  login?: RegistryLogin;
  /** The header that the registry last accepted. */
  authorization?: string;
}

/** The mirrors, then the registry itself. */
export function listEndpoints({ registry, repository }: Reference, network: NetworkSettings): Endpoint[] {
  const mirrors = (findRegistrySettings(registry, network)?.mirrors ?? []).map((mirror) => {
    const [, scheme, host = '', project] = /^(?:(https?):\/\/)?([^/]*)\/*(.*?)\/*$/i.exec(mirror) ?? [];
    return {
      registry: canonicalRegistry(host),
      origin: scheme ? `${scheme.toLowerCase()}://${host}` : getOrigin(host, network),
      repository: project && project !== 'v2' ? `${project}/${repository}` : repository,
      mirrorOf: registry,
    };
  });
  return [...mirrors, { registry, origin: getOrigin(registry, network), repository }];
}

export function findRegistrySettings(host: string, { registries }: NetworkSettings): RegistrySettings | undefined {
  const wanted = canonicalRegistry(host);
  const entry = registries?.find((each) => canonicalRegistry(each.host) === wanted);
  return entry && /^http:\/\//i.test(entry.host) ? { ...entry, plainHttp: entry.plainHttp ?? true } : entry;
}

export function isLoopback(host: string): boolean {
  return /^(?:localhost|127(?:\.\d{1,3}){3}|\[::1\])(?::\d+)?$/i.test(host);
}

/** As with containerd and Docker, a registry on this machine may speak HTTP without being told to. */
function getOrigin(host: string, network: NetworkSettings): string {
  const { plainHttp, skipVerify, caFile, certFile } = findRegistrySettings(host, network) ?? {};
  const plain = plainHttp ?? (isLoopback(host) && !skipVerify && !caFile && !certFile);
  return `${plain ? 'http' : 'https'}://${host === IMPLIED_REGISTRY ? `registry-1.${host}` : host}`;
}
