import { readCredentialFile } from '../../kube/credentials.js';

export interface AddressOptions {
  /** `ws://…` or `wss://…`. */
  url: string;
  clusterId: string;
  token?: string;
  /** Read anew for each connection, so that the token can be replaced. */
  tokenFile?: string;
  agentVersion: string;
}

/** A constant of the protocol, and no secret. */
const SECRET_KEY = 'devops_ws';

/** The platform's URLs. Each holds the token, so none may be shown; `origin` may. */
export class PlatformAddress {
  readonly #options: AddressOptions;
  readonly #url: URL;
  #expectedVersion: string | undefined;

  constructor(options: AddressOptions) {
    this.#options = options;
    this.#url = new URL(options.url);
  }

  get origin(): string {
    return this.#url.origin;
  }

  /** Tells the platform this version from now on. Answers false if it was told that already. */
  useVersion(version: string): boolean {
    const told = new URL(this.link()).searchParams.get('version');
    this.#expectedVersion = version;
    return version !== told;
  }

  /**
   * A URL that holds a token is taken as it is, but for the version that the platform has asked for.
   * Any other gets the parameters that it lacks.
   */
  link(): string {
    const { url, clusterId } = this.#options;
    const given = this.#url.searchParams;
    const version = this.#expectedVersion;
    if (given.has('token') && !version) return url;
    const key = `cluster:${clusterId}`;
    const usual = { group: key, processor: 'agent', secret_key: SECRET_KEY, key, ...this.#identity() };
    return withQuery(this.#url.href.replace(/[?#].*/, ''), {
      ...(!given.has('token') && usual),
      ...Object.fromEntries(given),
      ...(version && { version }),
    });
  }

  channel(processor: string, key: string, extra: Record<string, string> = {}): string {
    const query = { group: `from_agent:${key}`, secret_key: SECRET_KEY, key, processor, ...this.#identity(), ...extra };
    return withQuery(`${this.origin}/websocket`, query);
  }

  audit(): string {
    const { clusterId, token } = this.#identity();
    return withQuery(`${this.origin.replace(/^ws/, 'http')}/v1/polaris`, { cluster_id: clusterId, token });
  }

  #identity(): { clusterId: string; token: string; version: string } {
    const { clusterId, token, tokenFile, agentVersion } = this.#options;
    const inFile = tokenFile && readCredentialFile(tokenFile, "the link's token").trim();
    return {
      clusterId,
      token: inFile ?? token ?? this.#url.searchParams.get('token') ?? '',
      version: this.#expectedVersion ?? agentVersion,
    };
  }
}

/** Keys keep their colons, for a platform that does not decode them. */
function withQuery(base: string, query: Record<string, string>): string {
  const pairs = Object.entries(query).map((pair) => pair.map(encodeURIComponent).join('='));
  return `${base}?${pairs.join('&').replaceAll('%3A', ':')}`;
}
