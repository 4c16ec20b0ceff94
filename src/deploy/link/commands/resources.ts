// The commands that change single objects.
import * as v from 'valibot';
import { Id, Name, OptionalText } from '../../helm/request.js';
import { toCollection } from '../../kinds.js';
import { getCluster, type Link, redactForPlatform } from '../context.js';
import { type Handlers, requireNamespace } from '../dispatcher.js';

const ScaleRequest = v.object({
  kind: v.picklist(['Deployment', 'StatefulSet'], 'is an unsupported resource kind; use Deployment or StatefulSet'),
  name: Name,
  namespace: OptionalText,
  count: v.pipe(v.number(), v.integer('must be a whole number'), v.minValue(0)),
  commandId: Id,
});
const PodRequest = v.object({ podName: Name, namespace: OptionalText });
const RegistryRequest = v.object({
  name: Name,
  namespace: OptionalText,
  server: Name,
  username: OptionalText,
  password: OptionalText,
  email: OptionalText,
});
const NetworkObject = v.looseObject({ metadata: v.looseObject({ name: Name }) });
/** The protocol takes these two field names with or without a capital. */
const AppLabel = v.optional(v.object({ app: Name }));
const ClaimsRequest = v.pipe(
  v.object({ Labels: AppLabel, labels: AppLabel, Namespace: OptionalText, namespace: OptionalText }),
  v.transform((given) => ({ app: (given.Labels ?? given.labels)?.app, namespace: given.Namespace || given.namespace })),
  v.object({ app: Name, namespace: v.string() }),
);

export function resourceCommands(link: Link): Handlers {
  return {
    ...networkCommands(link, 'Service'),
    ...networkCommands(link, 'Ingress'),
    operate_pod_count: {
      permission: 'resources',
      async run(call): Promise<void> {
        const { kind, name, namespace, count, commandId } = call.read(ScaleRequest);
        await getCluster(link).deployer.scale(toCollection(kind, requireNamespace(call, namespace)), name, count);
        call.reply({ commandId }, 'operate_pod_count_succeed');
      },
      failure: ({ fields }, msg) => ({ payload: { commandId: fields.commandId, msg } }),
    },
    delete_pod: {
      permission: 'resources',
      async run(call): Promise<void> {
        const { podName, namespace } = call.read(PodRequest);
        await getCluster(link).deployer.delete(toCollection('Pod', requireNamespace(call, namespace)), podName);
        call.reply({ podName, namespace, status: 'success' });
      },
      failure: ({ type, fields: { podName, namespace } }, msg) => ({
        type,
        payload: { podName, namespace, status: 'failed', msg },
      }),
    },
    operate_docker_registry_secret: {
      permission: 'resources',
      async run(call): Promise<void> {
        const { name, namespace, server, username, password, email } = call.read(RegistryRequest);
        const auths = { [server]: { username, password, email, auth: base64(`${username}:${password}`) } };
        const secret = await getCluster(link).deployer.apply({
          apiVersion: 'v1',
          kind: 'Secret',
          metadata: { name, namespace: requireNamespace(call, namespace) },
          type: 'kubernetes.io/dockerconfigjson',
          data: { '.dockerconfigjson': base64(JSON.stringify({ auths })) },
        });
        call.reply(redactForPlatform(link, secret));
      },
    },
    delete_persistent_volume_claim_by_labels: {
      permission: 'resources',
      async run(call): Promise<void> {
        const { deployer } = getCluster(link);
        const { app, namespace } = call.read(ClaimsRequest);
        const claims = toCollection('PersistentVolumeClaim', requireNamespace(call, namespace));
        // Compared here, so that nothing in the value can widen a selector.
        for (const { metadata } of await deployer.list(claims, 'app')) {
          if (metadata.labels?.app === app) await deployer.delete(claims, metadata.name, metadata.uid);
        }
      },
    },
  };
}

function networkCommands(link: Link, kind: 'Service' | 'Ingress'): Handlers {
  const type = `network_${kind.toLowerCase()}`;
  return {
    [type]: {
      permission: 'resources',
      async run(call): Promise<void> {
        const given = call.read(NetworkObject);
        const { apiVersion, namespace } = toCollection(kind, requireNamespace(call));
        const object = { ...given, apiVersion, kind, metadata: { ...given.metadata, namespace } };
        call.reply(redactForPlatform(link, await getCluster(link).deployer.apply(object)));
      },
    },
    [`${type}_delete`]: {
      permission: 'resources',
      async run(call): Promise<void> {
        await getCluster(link).deployer.delete(toCollection(kind, requireNamespace(call)), call.payload);
        call.reply(call.payload);
      },
    },
  };
}

function base64(text: string): string {
  return Buffer.from(text).toString('base64');
}
