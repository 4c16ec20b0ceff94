// The device plugin API on the wire: the node's calls to a plugin, and the one call that a plugin makes to the node.
import type { Socket } from 'node:net';
import { isAbsolute } from 'node:path';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';
import type { ProtoGrpcType } from '#proto/device-plugin.js';
import type { ContainerAllocation__Output as ContainerAllocation } from '#proto/v1beta1/ContainerAllocation.js';
import type { DevicePluginDefinition } from '#proto/v1beta1/DevicePlugin.js';
import type { RegisterRequest__Output as RegisterRequest } from '#proto/v1beta1/RegisterRequest.js';
import type { RegistrationDefinition, RegistrationHandlers } from '#proto/v1beta1/Registration.js';
import { errorMessage } from '../../errors/errors.js';
import { loadDefinitions } from '../../net/protos.js';
import { PluginClient } from '../client.js';
import { withFixedHeaders } from './fixed-headers.js';

export type { ContainerAllocation };

const CONNECT = { timeoutMs: 10_000, waitForReady: true };
const ALLOCATE = { timeoutMs: 120_000 };
/** As the API promises plugins. */
const PRE_START = { timeoutMs: 30_000 };

interface Api {
  plugin: DevicePluginDefinition;
  registration: RegistrationDefinition;
  allocation: ProtoGrpcType['v1beta1']['ContainerAllocation'];
}

let api: Api | undefined;

function loadApi(): Api {
  if (api) return api;
  const definitions: Record<string, unknown> = loadDefinitions('device-plugin.proto');
  api = {
    plugin: definitions['v1beta1.DevicePlugin'] as DevicePluginDefinition,
    registration: definitions['v1beta1.Registration'] as RegistrationDefinition,
    allocation: definitions['v1beta1.ContainerAllocation'] as Api['allocation'],
  };
  return api;
}

/** One connection to a device plugin. */
export class DevicePlugin {
  readonly socket: string;
  /** Whether each device is healthy, by ID. Undefined until the plugin has listed them. */
  devices: Map<string, boolean> | undefined;
  options = { preStartRequired: false, getPreferredAllocationAvailable: false };
  readonly #service = loadApi().plugin;
  readonly #client: PluginClient;
  readonly #closing = new AbortController();

  constructor(resource: string, socket: string) {
    this.socket = socket;
    this.#client = new PluginClient(`the device plugin of ${resource}`, socket, this.#closing.signal);
  }

  async connect(): Promise<void> {
    this.options = await this.#client.call(this.#service.GetDevicePluginOptions, {}, CONNECT);
  }

  /** Keeps `devices` up to date until the plugin goes away. Resolves with why it did. */
  watch(onList: () => void): Promise<string> {
    return this.#client.follow(this.#service.ListAndWatch, {}, ({ devices }) => {
      this.devices = new Map(devices.filter(({ id }) => id).map(({ id, health }) => [id, health === 'Healthy']));
      onList();
    });
  }

  /** The devices that the plugin would choose. It may name any. */
  async getPreferred(available: string[], mustInclude: string[], size: number): Promise<string[]> {
    const request = { containers: [{ available, mustInclude, size }] };
    const response = await this.#client.call(this.#service.GetPreferredAllocation, request, ALLOCATE);
    return response.containers[0]?.ids ?? [];
  }

  /** Gives the plugin's answer in the form that the checkpoint keeps. */
  async allocate(ids: string[]): Promise<Buffer> {
    const [answer] = (await this.#client.call(this.#service.Allocate, { containers: [{ ids }] }, ALLOCATE)).containers;
    const fault = answer ? findFault(answer) : 'nothing';
    if (!answer || fault) throw new Error(`${this.#client.subject} answered Allocate with ${fault}`);
    return loadApi().allocation.serialize(answer);
  }

  async preStart(ids: string[]): Promise<void> {
    await this.#client.call(this.#service.PreStartContainer, { ids }, PRE_START);
  }

  close(): void {
    this.#closing.abort(new Error(`${this.#client.subject} has gone away`));
    this.#client.close();
  }
}

export function decodeAllocation(response: Buffer): ContainerAllocation {
  return loadApi().allocation.deserialize(response);
}

/** An answer is kept for the life of its pod, so one that no container could start with is turned down. */
function findFault({ envs, mounts, devices }: ContainerAllocation): string | undefined {
  const [name] = Object.entries(envs).find(([key, value]) => !/^[^=\0]+$/.test(key) || value.includes('\0')) ?? [];
  if (name !== undefined) return `the invalid variable ${JSON.stringify(name.slice(0, 63))}`;
  const isPath = (path: string): boolean => path !== '' && !path.includes('\0');
  const broken = [...mounts, ...devices].find(
    ({ hostPath, containerPath }) => !isAbsolute(hostPath) || !isPath(hostPath) || !isPath(containerPath),
  );
  return broken && 'a mount or device that lacks an absolute host path or a container path';
}

/** Serves `Register` on the connections that are handed to the returned function, until `signal` aborts. */
export function serveRegistration(
  register: (request: RegisterRequest) => Promise<unknown>,
  signal: AbortSignal,
): (socket: Socket) => void {
  const handlers: RegistrationHandlers = {
    Register({ request }, answer) {
      register(request).then(
        () => answer(null, {}),
        (error: unknown) => answer({ code: status.UNKNOWN, details: errorMessage(error) }),
      );
    },
  };
  const server = new Server({ 'grpc.enable_channelz': 0 });
  server.addService(loadApi().registration, handlers);
  const connections = server.createConnectionInjector(ServerCredentials.createInsecure());
  signal.addEventListener('abort', () => server.forceShutdown());
  return (socket) => connections.injectConnection(withFixedHeaders(socket, loadApi().registration.Register.path));
}
