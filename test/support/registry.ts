import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { connect } from 'node:net';
import { join } from 'node:path';
import type { KeyPair } from './certificates.js';
import { temporaryFolder, writeFiles } from './folders.js';
import type { Blob, TestImage } from './images.js';
import { freePort } from './ports.js';
import { type Program, startProgram } from './programs.js';

export interface RegistryOptions {
  login?: { username: string; password: string };
  /** Serves HTTPS, and with `clientCaFile` only to clients that have a certificate. */
  tls?: KeyPair & { clientCaFile?: string };
}

export interface Registry {
  /** `127.0.0.1:PORT` */
  host: string;
  /** Stores an image as `name` (`team/app:1`), and returns its full name. */
  push(name: string, image: TestImage): Promise<string>;
  /** Kills it. Its images stay, and `start` serves them at the same address. */
  stop(): Promise<void>;
  start(): Promise<void>;
  close(): Promise<void>;
}

/** Starts a real registry on loopback. It needs `docker-registry`, and `htpasswd` for a login. */
export async function startRegistry(options: RegistryOptions = {}): Promise<Registry> {
  const folder = temporaryFolder();
  const served = await serve(folder, options);
  // Images go in through a second server on the same storage, which asks for nothing.
  const open = options.login || options.tls ? await serve(folder, {}) : served;

  async function put(url: URL | string, type: string, { content }: Blob) {
    const reply = await fetch(url, { method: 'PUT', headers: { 'content-type': type }, body: new Uint8Array(content) });
    if (!reply.ok) throw new Error(`cannot push to ${String(url)}: ${await reply.text()}`);
  }

  return {
    host: served.host,
    async push(name, { manifest, config, layers }) {
      const [repository, tag = 'latest'] = name.split(':');
      const base = `http://${open.host}/v2/${repository}`;
      for (const blob of [config, ...layers]) {
        const upload = await fetch(`${base}/blobs/uploads/`, { method: 'POST' });
        const url = new URL(upload.headers.get('location') ?? '', base);
        url.searchParams.set('digest', blob.digest);
        await put(url, 'application/octet-stream', blob);
      }
      await put(`${base}/manifests/${tag}`, manifest.mediaType, manifest);
      return `${served.host}/${repository}:${tag}`;
    },
    stop: served.stop,
    start: served.start,
    async close() {
      await Promise.all([served.stop(), open.stop()]);
    },
  };
}

async function serve(folder: string, { login, tls }: RegistryOptions) {
  const port = await freePort();
  const host = `127.0.0.1:${port}`;
  const config = {
    version: 0.1,
    log: { level: 'error' },
    storage: { filesystem: { rootdirectory: join(folder, 'storage') } },
    auth: login && { htpasswd: { realm: 'test', path: join(folder, 'htpasswd') } },
    http: {
      addr: host,
      tls: tls && { certificate: tls.certFile, key: tls.keyFile, clientcas: tls.clientCaFile && [tls.clientCaFile] },
    },
  };
  writeFiles(folder, { [`${port}.yaml`]: JSON.stringify(config) });
  if (login) writeFiles(folder, { htpasswd: execFileSync('htpasswd', ['-nbBC4', login.username, login.password]) });
  let program: Program;
  const start = async () => {
    program = startProgram('docker-registry', ['serve', join(folder, `${port}.yaml`)]);
    await program.waitUntil('to listen', async () => {
      const socket = connect(port, '127.0.0.1');
      await once(socket, 'connect');
      return socket.destroy();
    });
  };
  await start();
  return { host, start, stop: () => program.stop() };
}
