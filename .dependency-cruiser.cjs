/** The folders of src/, from the top down. Each may import only those after it. */
const layers = [
  'cli',
  'agent',
  'config',
  'kubelet',
  'kuscia',
  'deploy',
  'join',
  'server',
  'node',
  'seal',
  'local-network',
  'sources',
  'explain',
  'forward',
  'pods',
  'node-plugins',
  'admission',
  'pod-api',
  'meta',
  'relay',
  'runtime',
  'streams',
  'images',
  'kube',
  'engine',
  'log',
  'pki',
  'net',
  'host',
  'errors',
  'time',
];

/** The same inside src/pods/, below the runner's own files. */
const podLayers = ['[^/]+$', 'worker/', 'config/', 'volumes/', 'probes/', 'logs/'];

function pointDown(patterns) {
  return patterns.slice(1).map((pattern, index) => ({
    name: `imports-point-down-from-${pattern}`,
    severity: 'error',
    from: { path: `^src/${pattern}` },
    to: { path: `^src/(${patterns.slice(0, index + 1).join('|')})` },
  }));
}

module.exports = {
  forbidden: [
    { name: 'no-cycles', severity: 'error', from: {}, to: { circular: true } },
    {
      name: 'every-folder-is-a-layer',
      severity: 'error',
      from: { pathNot: `^src/(${layers.join('|')})/`, path: '^src/' },
      to: {},
    },
    {
      name: 'runtimes-stay-behind-their-contract',
      severity: 'error',
      from: { pathNot: '^src/(cli|agent|config|runtime)/' },
      to: { path: '^src/runtime/(process|containerd|cri)/' },
    },
    ...pointDown(layers.map((layer) => `${layer}/`)),
    ...pointDown(podLayers.map((layer) => `pods/${layer}`)),
  ],
  options: { includeOnly: '^src/', tsPreCompilationDeps: true },
};
