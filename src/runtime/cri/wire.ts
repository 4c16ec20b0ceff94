import type { MethodDefinition } from '@grpc/grpc-js';
import type { MessageTypeDefinition } from '@grpc/proto-loader';
import type { ProtoGrpcType } from '#proto/cri.js';
import { loadDefinitions } from '../../net/protos.js';

type Package = ProtoGrpcType['runtime']['v1'];

/** A message as it is written, where any field may be left out. */
export type Sent<Name extends keyof Package> =
  Package[Name] extends MessageTypeDefinition<infer Message, infer _> ? Message : never;

/** A message as it is read: an unset value is zero or empty, and an unset message is null. */
export type Received<Name extends keyof Package> =
  Package[Name] extends MessageTypeDefinition<infer _, infer Message> ? Message : never;

/** The calls with one request and one response. Their messages are named after them. */
export type RpcName = Exclude<CallOf<keyof Package>, 'ContainerEvent'>;
type CallOf<Message> = Message extends `${infer Name}Response` ? Name : never;

/** kubelet's and containerd's limit. gRPC's default of 4 MiB is too small for the lists of a busy node. */
export const MESSAGE_LIMITS = {
  'grpc.max_receive_message_length': 16 * 2 ** 20,
  'grpc.max_send_message_length': 16 * 2 ** 20,
};

/** The methods of the runtime service and the image service, which share no name. */
export type Methods = Record<RpcName, MethodDefinition<object, object>> &
  Pick<Package['RuntimeService']['service'], 'GetContainerEvents'>;

let methods: Methods | undefined;

/** Every client and server shares the first reading that succeeds. */
export function loadMethods(): Methods {
  if (methods) return methods;
  const definitions = loadDefinitions('cri.proto');
  methods = { ...definitions['runtime.v1.RuntimeService'], ...definitions['runtime.v1.ImageService'] } as Methods;
  return methods;
}

export function toNanoseconds(epochMs: number | undefined): number {
  return Math.round(epochMs ?? 0) * 1e6;
}

/** A double holds today's nanoseconds only to the nearest 256, so this rounds. */
export function fromNanoseconds(epochNs: number): number {
  return Math.round(epochNs / 1e6);
}

/** Leaves out the optional fields that the wire reads as zero, false or empty. */
export function omitZeroFields<Fields extends object>(
  fields: Fields,
): { [Name in keyof Fields]?: Exclude<Fields[Name], false | null> } {
  return Object.fromEntries(Object.entries(fields).filter(([, value]) => value)) as never;
}
