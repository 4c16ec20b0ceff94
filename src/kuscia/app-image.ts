// The pod that Kuscia's controllers make of an AppImage, less what differs between its tasks. With it the owner can
// approve an app before any task arrives.
import * as v from 'valibot';
import { UserError } from '../errors/errors.js';
import type { ConfigMap, Container, Pod } from '../kube/types.js';
import { ANNOTATION, LABEL } from './names.js';

export interface AppImagePod {
  /** The deploy template's role or else its name, which tells it from the AppImage's others. */
  template: string;
  pod: Pod;
  configMap: ConfigMap;
}

const TEMPLATE_VOLUME = 'config-template';
/** The controllers copy these as they are. */
const COPIED_FIELDS =
  'command args workingDir env envFrom resources livenessProbe readinessProbe startupProbe securityContext'.split(' ');

const optionalText = v.nullish(v.string(), '');
const optionalTexts = v.nullish(v.array(v.string()));
const AppImage = v.object({
  metadata: v.object({ name: v.string() }),
  spec: v.object({
    image: v.object({ name: v.string(), tag: v.union([v.string(), v.number()]), id: optionalText }),
    configTemplates: v.nullish(v.record(v.string(), v.string()), {}),
    deployTemplates: v.array(
      v.object({
        name: optionalText,
        role: optionalText,
        spec: v.object({
          containers: v.array(
            v.looseObject({
              name: v.string(),
              command: optionalTexts,
              args: optionalTexts,
              env: v.nullish(v.array(v.looseObject({ name: v.string(), value: v.nullish(v.string()) }))),
              ports: v.nullish(v.array(v.object({ name: v.string() })), []),
              configVolumeMounts: v.nullish(v.array(v.object({ mountPath: v.string(), subPath: optionalText })), []),
            }),
          ),
        }),
      }),
    ),
  }),
});

/** One for each deploy template. `locate` gives a field's place, for messages. */
export function listAppImagePods(
  value: unknown,
  domainId: string,
  locate: (path: (string | number)[]) => string,
): AppImagePod[] {
  const result = v.safeParse(AppImage, value, { abortEarly: true });
  if (!result.success) {
    const [{ path: steps = [], input, expected }] = result.issues;
    const path = steps.map(({ key }) => key as string | number);
    const flaw = expected === 'string' ? 'must be text; put it in quotes' : 'is not as Kuscia defines it';
    throw new UserError(
      `${locate(path)}: the AppImage's ${path.join('.')} ${input === undefined || input === null ? 'is missing' : flaw}`,
    );
  }
  const { metadata, spec } = result.output;
  const configMap = { metadata: { name: `${metadata.name}-configtemplate` }, data: spec.configTemplates };
  const hasTemplates = Object.keys(spec.configTemplates).length > 0;
  return spec.deployTemplates.map((template) => {
    const containers = template.spec.containers.map(
      (container): Container => ({
        ...Object.fromEntries(COPIED_FIELDS.map((field) => [field, container[field] ?? undefined])),
        name: container.name,
        image: `${spec.image.name}:${spec.image.tag}`,
        terminationMessagePolicy: 'FallbackToLogsOnError',
        ports: container.ports.map(({ name }) => ({ name, containerPort: 0 })),
        volumeMounts: (hasTemplates ? container.configVolumeMounts : []).map(({ mountPath, subPath }) => ({
          name: TEMPLATE_VOLUME,
          mountPath,
          subPath: subPath || undefined,
        })),
      }),
    );
    const mountsTemplates = containers.some(({ volumeMounts = [] }) => volumeMounts.length > 0);
    const annotations = {
      ...(spec.image.id && { [ANNOTATION.imageId]: spec.image.id }),
      ...(mountsTemplates && { [ANNOTATION.templateVolume]: TEMPLATE_VOLUME }),
    };
    const labels = { [LABEL.server]: 'true', [LABEL.client]: 'true' };
    const volumes = mountsTemplates ? [{ name: TEMPLATE_VOLUME, configMap: { name: configMap.metadata.name } }] : [];
    const pod = {
      metadata: { name: metadata.name, namespace: domainId, uid: '', labels, annotations },
      spec: { automountServiceAccountToken: false, containers, volumes },
    };
    return { template: template.role || template.name, pod, configMap };
  });
}
