import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { type Descriptor, MEDIA_TYPES } from '../oci/documents.js';
import type { DocumentSource } from '../oci/resolve.js';
import { authorize } from './authorize.js';
import { DownloadRate } from './download-rate.js';
import { RegistryError, statusError, WANTS_TLS } from './faults.js';
import { type Endpoint, findRegistrySettings, isLoopback, type NetworkSettings } from './settings.js';
import { type RegistryRequest, type Reply, readDocument, Transport } from './transport.js';

const { index, manifest, dockerIndex, dockerManifest } = MEDIA_TYPES;
const ACCEPT_MANIFESTS = { accept: [manifest, index, dockerManifest, dockerIndex].join(', ') };
/** Attempts in a row that bring no new byte. */
const MAX_ATTEMPTS = 3;
const MAX_LOGINS = 2;
const BACKOFF = { initialMs: 250, maxMs: 2000, jitter: 0.2 };

/** The reading side of the OCI distribution protocol, for one repository at one endpoint. */
export class Repository implements DocumentSource {
  /** Learns the scheme and the authorization that work. */
  readonly endpoint: Endpoint;
  readonly #transport: Transport;
  readonly #signal: AbortSignal;
  readonly #isSchemeAGuess: boolean;

  constructor(endpoint: Endpoint, network: NetworkSettings, signal: AbortSignal) {
    this.endpoint = { ...endpoint };
    this.#transport = new Transport(endpoint.registry, network, signal);
    this.#signal = signal;
    this.#isSchemeAGuess =
      isLoopback(endpoint.registry) && !findRegistrySettings(endpoint.registry, network)?.plainHttp;
  }

  /** The digest that a tag has now, if the registry says. Unlike a download, this counts against no pull limit. */
  async fetchDigest(tagOrDigest: string): Promise<string | undefined> {
    const call = { method: 'HEAD', headers: ACCEPT_MANIFESTS };
    const reply = await this.#retry(() => this.#send(`manifests/${tagOrDigest}`, call));
    reply.discard();
    return reply.status === 200 ? reply.headers['docker-content-digest']?.toString() : undefined;
  }

  manifest(tagOrDigest: string): Promise<Buffer> {
    const wanted = `${tagOrDigest.includes(':') ? 'the manifest' : 'the tag'} ${tagOrDigest}`;
    return this.#retry(async () =>
      readDocument(await this.#get(`manifests/${tagOrDigest}`, wanted, { headers: ACCEPT_MANIFESTS })),
    );
  }

  config(digest: string): Promise<Buffer> {
    return this.#retry(async () =>
      readDocument(await this.#get(`blobs/${digest}`, `the configuration ${digest}`, { isVerified: true })),
    );
  }

  /** A layer's bytes, each once and in order, however often the download breaks. The caller verifies them. */
  async *layer({ digest, size }: Descriptor): AsyncGenerator<Buffer> {
    const rate = new DownloadRate();
    let done = 0;
    for (let failures = 0; done < size; ) {
      const before = done;
      try {
        const headers: RegistryRequest['headers'] = done > 0 ? { range: `bytes=${done}-` } : {};
        const reply = await this.#get(`blobs/${digest}`, `the layer ${digest}`, { headers, isVerified: true, rate });
        // A server that ignores the range starts over.
        let position = reply.status === 206 ? done : 0;
        for await (const chunk of reply.body) {
          position += chunk.length;
          if (position > size) throw new RegistryError(`${reply.url.host} sent more bytes than the manifest lists`);
          if (position <= done) continue;
          yield chunk.subarray(chunk.length - (position - done));
          done = position;
        }
        if (done < size)
          throw new RegistryError(`${reply.url.host} sent only ${done} of its ${size} bytes`, { mayPass: true });
      } catch (error) {
        if (rate.isTooSlow) throw error;
        failures = done > before ? 0 : failures + 1;
        if (failures > 0) await this.#pauseOrThrow(error, failures);
      }
    }
  }

  close(): void {
    this.#transport.close();
  }

  async #retry<T>(attempt: () => Promise<T>): Promise<T> {
    for (let failures = 1; ; failures++) {
      try {
        return await attempt();
      } catch (error) {
        await this.#pauseOrThrow(error, failures);
      }
    }
  }

  async #pauseOrThrow(error: unknown, failures: number): Promise<void> {
    if (!(error instanceof RegistryError && error.mayPass) || failures >= MAX_ATTEMPTS) throw error;
    await sleep(delayAfter(failures, BACKOFF), this.#signal);
  }

  async #get(path: string, wanted: string, call: RegistryRequest): Promise<Reply> {
    const reply = await this.#send(path, call);
    if (reply.status === 200 || reply.status === 206) return reply;
    const body = await readDocument(reply);
    const { origin } = this.endpoint;
    if (this.#isSchemeAGuess && origin.startsWith('http:') && WANTS_TLS.test(body.toString())) {
      this.endpoint.origin = origin.replace('http:', 'https:');
      return this.#get(path, wanted, call);
    }
    // A refusal by the storage that the registry redirected to says nothing about the login.
    const stranger = reply.url.origin !== new URL(origin).origin;
    if (stranger)
      throw new RegistryError(`${reply.url.host} answered HTTP ${reply.status} for ${wanted}`, { mayPass: true });
    throw statusError(this.endpoint, wanted, reply.status, body);
  }

  /** Logs in when asked to, which happens again whenever a token expires. */
  async #send(path: string, call: RegistryRequest): Promise<Reply> {
    const { endpoint } = this;
    const url = new URL(`${endpoint.origin}/v2/${endpoint.repository}/${path}`);
    if (endpoint.mirrorOf) url.searchParams.set('ns', endpoint.mirrorOf);
    for (let logins = 0; ; logins++) {
      const sent = endpoint.authorization;
      const reply = await this.#transport.send(url, { ...call, authorization: sent });
      if (reply.status !== 401 || reply.url.origin !== url.origin || logins === MAX_LOGINS) return reply;
      const answer = await authorize(reply.headers['www-authenticate'] ?? '', endpoint, this.#transport);
      if (!answer || answer === sent) return reply;
      reply.discard();
      endpoint.authorization = answer;
    }
  }
}
