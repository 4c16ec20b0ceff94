// How Kuscia's controllers hand a task to a node, for the seal: what differs between the tasks of one AppImage, and so
// needs no new approval. The control plane writes these values, and templates put them into scripts and files. So a
// value is left out of the app only if it has the form that Kuscia gives it. The task's input may have any form.
import { tryParseJson } from '../host/json.js';
import { type Mapping, valueAt } from '../kube/plain-data.js';
import type { ConfigMap, Pod } from '../kube/types.js';
import type { NodeSecret } from '../pod-api/hooks.js';
import { allContainers } from '../pod-api/pod.js';
import { listObjectReferences } from '../pod-api/references.js';
import type { Variable } from '../seal/approval/app.js';
import { type ObjectReader, type ObjectSnapshot, summarizeObject } from '../seal/approval/objects.js';
import type { Task, TaskConventions, TaskReading } from '../seal/approval/request.js';
import { DOMAIN_CONFIG } from './domain-config.js';
import { ANNOTATION, LABEL } from './names.js';
import { readTaskValues, requireConfigMap, SECRET_VARIABLES } from './plugins/template-values.js';
import type { DomainSettings } from './settings.js';
import { listLeadingNames } from './template/render.js';

type Form = 'word' | 'ports' | 'parties' | 'input';

/** A task's are in a ConfigMap, and a deployment's are variables. */
const TASK_VALUES = new Map<string, Form>([
  ['KUSCIA_DOMAIN_ID', 'word'],
  ['TASK_ID', 'word'],
  ['ALLOCATED_PORTS', 'ports'],
  ['TASK_CLUSTER_DEFINE', 'parties'],
  ['TASK_INPUT_CONFIG', 'input'],
]);
const DEPLOYMENT_VARIABLES = new Map<string, Form>([
  ['KUSCIA_DOMAIN_ID', 'word'],
  ['SERVING_ID', 'word'],
  ['ALLOCATED_PORTS', 'ports'],
  ['CLUSTER_DEFINE', 'parties'],
  ['INPUT_CONFIG', 'input'],
]);
const PORT_VARIABLE = /^KUSCIA_PORT_[A-Z0-9_]+_NUMBER$/;
const WORD = /^(\w[\w.:-]{0,300})?$/;
/** The plugins define these, so they are never looked up in the domain's settings. */
const NODE_VALUES = /^(KUSCIA_(API_PROTOCOL|API_TOKEN|DOMAIN_KEY_DATA)|CONTAINER_(CPU|MEM)_LIMIT)$/;

export function createTaskConventions({ identity, plugins }: DomainSettings): TaskConventions {
  const { usePodLabels, envList } = plugins['env-import'];
  const selected = usePodLabels ? envList.flatMap(({ selectors }) => selectors.map(({ key }) => key)) : [];
  return {
    domainId: identity.domainId,
    actedOn: {
      labels: [LABEL.server, LABEL.client, ...selected],
      annotations: [ANNOTATION.imageId, ANNOTATION.templateVolume],
    },
    variesByTask,
    readTask: (pod, objects, snapshot) => readTask(pod, identity.domainId, objects, snapshot),
  };
}

function variesByTask({ name, value = '', valueFrom }: Variable): boolean {
  if (valueFrom) return false;
  if (PORT_VARIABLE.test(name)) return /^\d{1,5}$/.test(value);
  // `$$` and `$(` are expanded, so the container would get other text than was judged.
  return !/\$[$(]/.test(value) && hasForm(value, DEPLOYMENT_VARIABLES.get(name));
}

async function readTask(
  pod: Pod,
  domainId: string,
  objects: ObjectReader,
  snapshot: ObjectSnapshot,
): Promise<TaskReading> {
  const valuesName = pod.metadata.annotations?.[ANNOTATION.templateValues];
  const configMap = valuesName ? await requireConfigMap(objects, valuesName, "the template's values") : undefined;
  if (valuesName && !snapshot.has('configMap', valuesName)) snapshot.set('configMap', valuesName, configMap);
  const pinned = valuesName && snapshot.get('configMap', valuesName);
  const values = pinned ? readTaskValues(pinned) : new Map<string, string>();
  const variables = allContainers(pod.spec).flatMap(({ env = [] }) => env);
  const given = [
    ...[...values].map(([name, value]) => ({ name, value, form: TASK_VALUES.get(name) })),
    ...variables.map(({ name, value = '' }) => ({ name, value, form: DEPLOYMENT_VARIABLES.get(name) })),
  ];
  const others = [...values].filter(([name, value]) => !hasForm(value, TASK_VALUES.get(name)));

  const templates = listTemplates(pod, snapshot);
  const isDefined = (name: string): boolean =>
    values.has(name) ||
    NODE_VALUES.test(name) ||
    allContainers(pod.spec).every(({ env = [] }) =>
      env.some((each) => !each.valueFrom && each.name.toUpperCase() === name),
    );
  const missing = templates.flatMap(listLeadingNames).filter((name) => !isDefined(name));
  const settings = missing.length > 0 ? await readSettings(missing, objects, snapshot) : undefined;
  const extras: Mapping = {
    ...(others.length > 0 && { values: summarizeObject('configMap', { data: Object.fromEntries(others) }) }),
    ...(settings && { [DOMAIN_CONFIG]: summarizeObject('secret', settings) }),
  };
  return {
    task: describeTask(pod, given, domainId),
    extras,
    secrets: (Object.keys(SECRET_VARIABLES) as NodeSecret[]).filter((secret) =>
      templates.some((template) => template.includes(SECRET_VARIABLES[secret])),
    ),
    annotations: valuesName ? { [ANNOTATION.templateValues]: valuesName } : {},
  };
}

function describeTask(pod: Pod, given: { name: string; value: string; form?: Form }[], domainId: string): Task {
  const pick = (wanted: Form): string[] => [
    ...new Set(given.flatMap(({ value, form }) => (form === wanted ? value : []))),
  ];
  const listItems = (form: Form): unknown[] => pick(form).flatMap((text) => valueAt(tryParseJson(text), [form]) ?? []);
  const parties = listItems('parties');
  const ports = listItems('ports').map((port) => [valueAt(port, ['port']), String(valueAt(port, ['scope']))]);
  const initiator = pod.metadata.annotations?.[ANNOTATION.initiator];
  return {
    id: given.find(({ name, value }) => (name === 'TASK_ID' || name === 'SERVING_ID') && WORD.test(value))?.value,
    initiator: WORD.test(initiator ?? '') ? initiator : undefined,
    parties: [...new Set(parties.map((party) => String(valueAt(party, ['name']))))].filter((name) => name !== domainId),
    inputs: pick('input'),
    clusterDefinition: parties.length > 0 ? JSON.stringify({ parties }) : undefined,
    portScopes: Object.fromEntries(ports),
  };
}

function listTemplates({ metadata, spec }: Pod, snapshot: ObjectSnapshot): Buffer[] {
  const volumes = spec.volumes?.filter(({ name }) => name === metadata.annotations?.[ANNOTATION.templateVolume]);
  return listObjectReferences({ containers: [], volumes }).flatMap(({ kind, name }) => {
    if (kind === 'secrets') return decodeAll(snapshot.get('secret', name)?.data, 'base64');
    const { data, binaryData } = snapshot.get('configMap', name) ?? {};
    return [...decodeAll(data, 'utf8'), ...decodeAll(binaryData, 'base64')];
  });
}

/**
 * The domain's settings that the templates name; undefined if there are none. They are a part of the app, since the
 * control plane has the public key that they are encrypted with.
 */
async function readSettings(
  names: string[],
  objects: ObjectReader,
  snapshot: ObjectSnapshot,
): Promise<Pick<ConfigMap, 'data'> | undefined> {
  const isMounted = snapshot.has('configMap', DOMAIN_CONFIG);
  const all = await snapshot.read(objects, 'configMap', DOMAIN_CONFIG);
  const used = Object.entries(all?.data ?? {}).filter(([name]) => names.includes(name));
  const data = Object.fromEntries(used);
  if (!isMounted) snapshot.set('configMap', DOMAIN_CONFIG, { metadata: { name: DOMAIN_CONFIG }, data });
  return used.length > 0 ? { data } : undefined;
}

function hasForm(value: string, form: Form | undefined): boolean {
  if (form === undefined || form === 'input') return form === 'input';
  if (form === 'word') return WORD.test(value);
  // A template may print it unparsed, so its spacing and escapes count too.
  return (
    /^[\w.:,"{}[\] -]*$/.test(value) && Array.isArray(valueAt(tryParseJson(value), [form])) && holdsOnlyWords(value)
  );
}

function holdsOnlyWords(json: string): boolean {
  return json.split('"').every((text, index) => index % 2 === 0 || WORD.test(text));
}

function decodeAll(values: Record<string, string> = {}, encoding: BufferEncoding): Buffer[] {
  return Object.values(values).map((value) => Buffer.from(value, encoding));
}
