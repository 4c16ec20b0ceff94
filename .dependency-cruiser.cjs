/** The folders of src/, from the top down. Each may import only those after it. */
const layers = [
  'cli',
  'agent',
  'config',
  'domain',
  'upstream',
  'join',
  'server',
  'node',
  'pods',
  'meta',
  'runtime',
  'streams',
  'images',
  'kube',
  'engine',
  'log',
  'host',
  'errors',
  'time',
];

module.exports = {
  forbidden: [
    { name: 'no-cycles', severity: 'error', from: {}, to: { circular: true } },
    {
      name: 'every-folder-is-a-layer',
      severity: 'error',
      from: { pathNot: `^src/(${layers.join('|')})/`, path: '^src/' },
      to: {},
    },
    ...layers.slice(1).map((layer, index) => ({
      name: `${layer}-imports-point-down`,
      severity: 'error',
      from: { path: `^src/${layer}/` },
      to: { path: `^src/(${layers.slice(0, index + 1).join('|')})/` },
    })),
  ],
  options: { includeOnly: '^src/', tsPreCompilationDeps: true },
};
