// What the platform deploys in the tests of the link.

export const TOKEN = 'token-that-no-log-may-hold';
export const PASSWORD = 'password-that-must-stay';

const podSpec = (script: string, restartPolicy = 'Always') => ({
  restartPolicy,
  terminationGracePeriodSeconds: 1,
  containers: [{ name: 'main', image: 'busybox:1', command: ['sh', '-c', script] }],
});
export const deployment = (name: string, script: string) => ({
  apiVersion: 'apps/v1',
  kind: 'Deployment',
  metadata: { name },
  spec: {
    replicas: 1,
    selector: { matchLabels: { app: name } },
    template: { metadata: { labels: { app: name } }, spec: podSpec(`${script}; exec sleep 3600`) },
  },
});
export const configMap = (name: string, text = '') => ({
  apiVersion: 'v1',
  kind: 'ConfigMap',
  metadata: { name },
  data: { text },
});
export const secret = (name: string) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name },
  stringData: { password: PASSWORD },
});
export const hook = {
  apiVersion: 'batch/v1',
  kind: 'Job',
  metadata: { name: 'migrate', annotations: { 'helm.sh/hook': 'pre-install' } },
  spec: { template: { spec: podSpec('echo migrated', 'Never') } },
};
export const definition = (kind: string, scope: string) => ({
  apiVersion: 'apiextensions.k8s.io/v1',
  kind: 'CustomResourceDefinition',
  metadata: { name: `${kind.toLowerCase()}s.cert-manager.io` },
  spec: {
    group: 'cert-manager.io',
    scope,
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      {
        name: 'v1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
});
const definitions = [definition('Certificate', 'Namespaced'), definition('ClusterIssuer', 'Cluster')];
export const charts = [
  {
    name: 'cert-manager',
    version: '1.1.1',
    files: {
      'templates/a.yaml': JSON.stringify(configMap('cert-manager')),
      'templates/crds.yaml': `{{ if .Values.installCRDs }}\n${definitions.map((it) => JSON.stringify(it, null, 1)).join('\n---\n')}\n{{ end }}`,
    },
  },
  {
    name: 'scaled',
    version: '1.0.0',
    files: {
      'templates/a.yaml': JSON.stringify(deployment('scaled', ':')).replace(
        '"replicas":1',
        '"replicas":{{ .Values.count }}',
      ),
    },
  },
  ...['1.0.0', '1.1.0'].map((version) => ({
    name: 'app',
    version,
    files: {
      'templates/app.yaml': JSON.stringify(deployment('app', 'echo {{ .Values.word }} from {{ .Chart.Version }}')),
      'templates/secret.yaml': JSON.stringify(secret('app')),
      'templates/hook.yaml': JSON.stringify(hook),
    },
  })),
  {
    name: 'large',
    version: '1.0.0',
    files: {
      'templates/a.yaml': JSON.stringify(configMap('large', 'x'.repeat(140_000))),
      'templates/b.yaml': JSON.stringify(configMap('little')),
      'templates/hook.yaml': JSON.stringify({
        ...configMap('', 'x'.repeat(140_000)),
        metadata: { name: 'schema', annotations: { 'helm.sh/hook': 'pre-install' } },
      }),
    },
  },
  { name: 'small', version: '1.0.0', files: { 'templates/a.yaml': JSON.stringify(configMap('{{ .Release.Name }}')) } },
];
