// A device plugin and a CSI driver, on real sockets. kubelet takes both as they are.
import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { credentials, makeGenericClientConstructor, Server, ServerCredentials } from '@grpc/grpc-js';
import { loadService } from '../../src/net/protos.js';
import { isMounted } from '../../src/node-plugins/folders.js';
import { temporaryFolder } from './folders.js';

const registrationService = loadService<any>('plugin-registration.proto', 'pluginregistration.Registration');
const deviceService = loadService<any>('device-plugin.proto', 'v1beta1.DevicePlugin');
const kubeletService = loadService<any>('device-plugin.proto', 'v1beta1.Registration');
const csiService = loadService<any>('csi.proto', 'csi.v1.Node');

type Handlers = Record<string, (request: any) => unknown>;

class FakePlugin {
  /** Every call so far, the oldest first. */
  readonly calls: { method: string; request: any }[] = [];
  /** In place of the usual answers, by method. */
  intercept: Handlers = {};
  protected readonly kubeletDir: string;
  #servers: Server[] = [];

  constructor(kubeletDir: string) {
    this.kubeletDir = kubeletDir;
  }

  requests(method: string): any[] {
    return this.calls.filter((call) => call.method === method).map(({ request }) => request);
  }

  stop(): void {
    for (const server of this.#servers.splice(0)) server.forceShutdown();
  }

  protected async serve(socket: string, service: any, handlers: Handlers, streams = {}): Promise<void> {
    const answer = (method: string) => async (call: any, done: any) => {
      this.calls.push({ method, request: call.request });
      try {
        done(null, (await (this.intercept[method] ?? handlers[method])(call.request)) ?? {});
      } catch (error: any) {
        done({ code: error.code, details: error.message });
      }
    };
    const server = new Server();
    server.addService(service, {
      ...Object.fromEntries(Object.keys(handlers).map((name) => [name, answer(name)])),
      ...streams,
    });
    this.#servers.push(server);
    rmSync(socket, { force: true });
    await promisify(server.bindAsync.bind(server))(`unix:${socket}`, ServerCredentials.createInsecure());
  }

  /** Puts a socket in plugins_registry. */
  async announce(info: object, name = `plugin-${++announced}`): Promise<void> {
    await this.serve(join(this.kubeletDir, 'plugins_registry', `${name}.sock`), registrationService, {
      GetInfo: () => info,
      NotifyRegistrationStatus() {},
    });
  }
}

let announced = 0;

/** Gives a container its devices' IDs in `DEVICES`, a file at /driver/version, and /dev/zero as /dev/fake. */
export class FakeDevicePlugin extends FakePlugin {
  readonly resource: string;
  options = { preStartRequired: true, getPreferredAllocationAvailable: true };
  #health: Record<string, string>;
  readonly #streams = new Set<any>();

  constructor(kubeletDir: string, name: string, health: Record<string, string>) {
    super(kubeletDir);
    this.resource = `example.com/${name}`;
    this.#health = health;
  }

  /** `way` is how it registers: by a call to kubelet.sock, or by a socket in plugins_registry. */
  async start(way: 'call' | 'socket' = 'call', registration = {}): Promise<this> {
    const endpoint = `device-${++announced}.sock`;
    const socket = join(this.kubeletDir, way === 'call' ? 'device-plugins' : 'plugins', endpoint);
    const driver = temporaryFolder({ version: '1.2' });
    const allocate = ({ ids }) => ({
      envs: { DEVICES: ids.toSorted().join() },
      mounts: [{ hostPath: driver, containerPath: '/driver', readOnly: true }],
      devices: [{ hostPath: '/dev/zero', containerPath: '/dev/fake', permissions: 'rw' }],
    });
    // It likes the last devices best.
    const prefer = ({ available, mustInclude, size }) => ({
      ids: [...new Set([...mustInclude, ...available.toSorted().toReversed()])].slice(0, size),
    });
    const handlers = {
      GetDevicePluginOptions: () => this.options,
      GetPreferredAllocation: ({ containers }) => ({ containers: containers.map(prefer) }),
      Allocate: ({ containers }) => ({ containers: containers.map(allocate) }),
      PreStartContainer() {},
    };
    const ListAndWatch = (stream: any) => {
      this.#streams.add(stream.on('close', () => this.#streams.delete(stream)));
      this.setHealth({});
    };
    await this.serve(socket, deviceService, handlers, { ListAndWatch });

    if (way === 'socket') {
      await this.announce({
        type: 'DevicePlugin',
        name: this.resource,
        endpoint: socket,
        supportedVersions: ['v1beta1'],
      });
      return this;
    }
    const Client = makeGenericClientConstructor(kubeletService, 'Registration');
    const client = new Client(`unix:${this.kubeletDir}/device-plugins/kubelet.sock`, credentials.createInsecure(), {
      'grpc.use_local_subchannel_pool': 1,
      // As plugins that were built with an older grpc-go do.
      'grpc.default_authority': '/var/lib/kubelet/device-plugins/kubelet.sock',
    });
    const request = { version: 'v1beta1', endpoint, resourceName: this.resource, ...registration };
    await promisify(client.Register)
      .call(client, request)
      .finally(() => client.close());
    return this;
  }

  setHealth(changes: Record<string, string>): void {
    this.#health = { ...this.#health, ...changes };
    const devices = Object.entries(this.#health).map(([id, health]) => ({ id, health }));
    for (const stream of this.#streams) stream.write({ devices });
  }
}

/** Its volumes are folders under `data`, by their IDs, which it stages and publishes by bind mounts. */
export class FakeCsiDriver extends FakePlugin {
  readonly name: string;
  readonly data = temporaryFolder();
  capabilities = ['STAGE_UNSTAGE_VOLUME'];
  info: object = { nodeId: 'id-1' };

  constructor(kubeletDir: string, name: string) {
    super(kubeletDir);
    this.name = name;
  }

  async start(): Promise<this> {
    const socket = join(this.kubeletDir, 'plugins', `csi-${++announced}.sock`);
    const bind = (source: string, target: string) => {
      if (isMounted(target)) return;
      for (const folder of [source, target]) mkdirSync(folder, { recursive: true });
      execFileSync('mount', ['--bind', source, target]);
    };
    const unbind = (target: string) => {
      if (isMounted(target)) execFileSync('umount', [target]);
    };
    await this.serve(socket, csiService, {
      NodeGetInfo: () => this.info,
      NodeGetCapabilities: () => ({ capabilities: this.capabilities.map((type) => ({ rpc: { type } })) }),
      NodeStageVolume: ({ volumeId, stagingTargetPath }) => bind(join(this.data, volumeId), stagingTargetPath),
      NodePublishVolume: ({ volumeId, stagingTargetPath, targetPath }) =>
        bind(stagingTargetPath || join(this.data, volumeId), targetPath),
      NodeUnpublishVolume: ({ targetPath }) => unbind(targetPath),
      NodeUnstageVolume: ({ stagingTargetPath }) => unbind(stagingTargetPath),
    });
    await this.announce({ type: 'CSIPlugin', name: this.name, endpoint: socket, supportedVersions: ['1.0.0'] });
    return this;
  }

  /** The calls that change something, such as `Stage` and `Publish`. */
  steps(): string[] {
    return this.calls.flatMap(({ method }) => /^Node(\w+)Volume$/.exec(method)?.[1] ?? []);
  }
}
