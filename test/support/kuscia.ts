// What Kuscia's control plane gives a node: a domain's key, and the objects of a task and of a deployment.
import { deflateSync } from 'node:zlib';
import { generateRsaKey } from '../../src/kuscia/key-pool.js';

export async function newKeyData() {
  return Buffer.from((await generateRsaKey()).privatePem).toString('base64');
}

export const TASK_TEMPLATE = `{"task_id": "{{.TASK_ID}}", "task_input_config": "{{.TASK_INPUT_CONFIG}}",
 "task_cluster_def": "{{.TASK_CLUSTER_DEFINE}}", "allocated_ports": "{{.ALLOCATED_PORTS}}"}
`;

const allocatePorts = (port = 20001) =>
  JSON.stringify({
    ports: [
      { name: 'spu', port, scope: 'Cluster', protocol: 'GRPC' },
      { name: 'node-manager', port: port + 1, scope: 'Local', protocol: 'GRPC' },
    ],
  });

/** The last party is the node's own domain. */
const defineCluster = (parties = ['bob', 'alice']) =>
  JSON.stringify({
    parties: parties.map((name) => ({
      name,
      role: '',
      services: [{ portName: 'spu', endpoints: [`psi-7f3a-0-spu.${name}.svc`] }],
    })),
    selfPartyIdx: parties.length - 1,
    selfEndpointIdx: 0,
  });

export const ALLOCATED_PORTS = allocatePorts();
export const CLUSTER_DEFINE = defineCluster();

const ROLES = {
  'kuscia.secretflow/communication-role-server': 'true',
  'kuscia.secretflow/communication-role-client': 'true',
};

export interface Workload {
  name: string;
  namespace?: string;
  nodeName?: string;
  image?: string;
  script?: string;
  template?: string;
  input?: string;
  parties?: string[];
  /** That of the port `spu`. */
  port?: number;
}

export function task(workload: Workload): { pod: any; configMaps: any[] } {
  const { name, namespace = 'alice', input = '{"op":"psi"}', parties, port } = workload;
  const { pod, template } = templated(workload, `${name}-0`, '/app/kuscia/task-config.conf');
  pod.metadata.labels['kuscia.secretflow/controller'] = 'kusciatask';
  pod.metadata.annotations['kuscia.secretflow/config-template-value-cm-name'] = `${name}-kuscia-gen-conf`;
  const values = {
    apiVersion: 'v1',
    kind: 'ConfigMap',
    metadata: {
      name: `${name}-kuscia-gen-conf`,
      namespace,
      annotations: { 'kuscia.secretflow/config-value-compress-fields-name': 'TASK_INPUT_CONFIG' },
    },
    data: {
      KUSCIA_DOMAIN_ID: namespace,
      TASK_ID: name,
      ALLOCATED_PORTS: allocatePorts(port),
      TASK_CLUSTER_DEFINE: defineCluster(parties),
    },
    binaryData: { TASK_INPUT_CONFIG: deflateSync(input).toString('base64') },
  };
  return { pod, configMaps: [template, values] };
}

/** A deployment's pod has its values as variables. This one also has a relative mount path. */
export function deployment(workload: Workload) {
  const { pod, template } = templated(workload, `${workload.name}-5d8f7-x2x9k`, './kuscia/serving.conf');
  pod.metadata.labels['kuscia.secretflow/controller'] = 'KusciaDeployment';
  pod.spec.restartPolicy = 'Always';
  const { input = '{"model":"m1"}', parties, port } = workload;
  const values = {
    KUSCIA_DOMAIN_ID: 'alice',
    CLUSTER_DEFINE: defineCluster(parties),
    ALLOCATED_PORTS: allocatePorts(port),
    INPUT_CONFIG: input,
  };
  pod.spec.containers[0].env.push(...Object.entries(values).map(([name, value]) => ({ name, value })));
  return { pod, configMaps: [template] };
}

/** The AppImage of which `task` makes a task. */
export function appImage({ name, image = 'engine:1', script = 'true', template = TASK_TEMPLATE }: Workload): any {
  const container = {
    name: 'secretflow',
    command: ['sh'],
    args: ['-c', script],
    workingDir: '/app',
    ports: [{ name: 'spu', protocol: 'GRPC', scope: 'Cluster' }],
    configVolumeMounts: [{ mountPath: '/app/kuscia/task-config.conf', subPath: 'task-config.conf' }],
  };
  const [, repository, tag] = /(.*):(.*)/.exec(image);
  return {
    apiVersion: 'kuscia.secretflow/v1alpha1',
    kind: 'AppImage',
    metadata: { name },
    spec: {
      image: { name: repository, tag },
      configTemplates: { 'task-config.conf': template },
      deployTemplates: [{ name: 'secretflow', replicas: 1, spec: { restartPolicy: 'Never', containers: [container] } }],
    },
  };
}

function templated(workload: Workload, podName: string, mountPath: string) {
  const {
    name,
    namespace = 'alice',
    nodeName,
    image = 'engine:1',
    script = 'true',
    template = TASK_TEMPLATE,
    port = 20001,
  } = workload;
  const subPath = mountPath.replace(/.*\//, '');
  const container = {
    name: 'secretflow',
    image,
    imagePullPolicy: 'IfNotPresent',
    command: ['sh'],
    args: ['-c', script],
    workingDir: '/app',
    env: [{ name: 'KUSCIA_PORT_SPU_NUMBER', value: String(port) }],
    ports: [{ name: 'spu', containerPort: port, protocol: 'TCP' }],
    resources: { requests: { cpu: '10m', memory: '16Mi' }, limits: { cpu: '1500m', memory: '256Mi' } },
    terminationMessagePolicy: 'FallbackToLogsOnError',
    volumeMounts: [{ name: 'config-template', mountPath, subPath }],
  };
  const pod: any = {
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: {
      name: podName,
      namespace,
      labels: { ...ROLES },
      annotations: { 'kuscia.secretflow/config-template-volumes': 'config-template' },
    },
    spec: {
      schedulerName: 'kuscia-scheduler',
      nodeName,
      nodeSelector: { 'kuscia.secretflow/namespace': namespace },
      tolerations: [{ key: 'kuscia.secretflow/agent', operator: 'Exists', effect: 'NoSchedule' }],
      restartPolicy: 'Never',
      automountServiceAccountToken: false,
      terminationGracePeriodSeconds: 1,
      containers: [container],
      volumes: [{ name: 'config-template', configMap: { name: `${name}-configtemplate`, defaultMode: 420 } }],
    },
  };
  const metadata = { name: `${name}-configtemplate`, namespace };
  return { pod, template: { apiVersion: 'v1', kind: 'ConfigMap', metadata, data: { [subPath]: template } } };
}
