// The keys of kuscia.yaml that concern a node. Every scalar arrives as text, as Kuscia's own reader takes it.
import { isQuantity, parseQuantity } from '../../kube/quantity.js';
import { httpUrl, integer, ip, type Kind, list, map, oneOf, parseAmount, path, scalar, text, yesNo } from '../kinds.js';
import { forward } from '../sections/forward.js';
import { log } from '../sections/log.js';
import { node } from '../sections/node.js';
import { runtime } from '../sections/runtime.js';
import { record, type Section, type Setting, setting, type ValuesOf } from '../setting.js';

/** Kuscia documents these keys, so they need no words here. */
const key = <T>(kind: Kind<T>): Setting<T | undefined> => setting(kind, '');
const keyOr = <T>(kind: Kind<T>, fallback: unknown): Setting<T> => setting(kind, '', { default: fallback });
const needed = <T>(kind: Kind<T>): Setting<T> => setting(kind, '', { required: true });
const listOf = <S extends Section>(section: S): Setting<ValuesOf<S>[]> => keyOr(list(record(section)), []);

const anything: Kind<unknown> = { schema: {}, read: (value) => value };
/** For another of Kuscia's modules, or read elsewhere. */
const passed = key(anything);
/** For Kuscia's agent, with no counterpart here. */
export const inert = key(anything);

const quantity = scalar('a quantity such as 4, 500m or 8Gi', (word) =>
  isQuantity(word) ? parseQuantity(word) : undefined,
);
const amount = scalar('a quantity such as 4, 500m or 8Gi, and not negative', parseAmount);
const anyInteger = integer(-(2 ** 31), 2 ** 31);
const domainId = scalar('lowercase letters, digits and "-", at most 63, and not "master"', (word) =>
  /^[a-z\d](?:[-a-z\d]{0,61}[a-z\d])?$/.test(word) && word !== 'master' ? word : undefined,
);
const proxy = scalar('a URL such as http://proxy:8080', (word, place) =>
  httpUrl.read(word.includes('://') ? word : `http://${word}`, place),
);

const capacity = {
  cpu: key(amount),
  memory: key(amount),
  storage: key(amount),
  ephemeralStorage: key(amount),
  bandwidth: key(amount),
  pods: key(amount),
};
const reservedResources = { cpu: key(quantity), memory: key(quantity), bandwidth: key(quantity) };
const login = { username: key(text), password: key(text) };
const agentRegistry = {
  repository: key(text),
  ...login,
  identityToken: key(text),
  registryToken: key(text),
  auth: inert,
  secretName: inert,
  serverAddress: inert,
};
const connection = { kubeconfigFile: key(path), endpoint: key(httpUrl), qps: inert, burst: inert, timeout: inert };
const backingCluster = {
  namespace: key(text),
  kubeconfigFile: key(path),
  enableLogging: key(yesNo),
  logDirectory: key(path),
  logMaxFiles: key(anyInteger),
  logMaxSize: key(quantity),
};

const agent = {
  allowPrivileged: key(yesNo),
  plugins: listOf({ name: key(text), config: passed }),
  node: { nodeName: key(node.name.kind), keepNodeOnExit: keyOr(yesNo, false), enableNodeReuse: keyOr(yesNo, false) },
  NodeIP: key(ip),
  rootDir: passed,
  stdoutPath: key(path),
  diskPressurePath: key(path),
  capacity,
  reservedResources,
  cert: { signingCertFile: key(path), signingKeyFile: key(path) },
  registry: { default: agentRegistry, allows: listOf(agentRegistry) },
  log: { level: key(log.level.kind), filename: key(path), maxFileSizeMB: key(anyInteger), maxFiles: key(anyInteger) },
  source: { apiserver: connection, file: { enable: key(yesNo), path: keyOr(path, 'etc/manifests'), period: inert } },
  provider: {
    runtime: key(runtime.kind.kind),
    cri: {
      remoteRuntimeEndpoint: key(text),
      containerLogMaxSize: key(quantity),
      containerLogMaxFiles: key(anyInteger),
      clusterDomain: key(text),
      clusterDNS: key(list(ip)),
      resolverConfig: key(path),
      remoteImageEndpoint: inert,
      runtimeRequestTimeout: inert,
      localRuntime: inert,
    },
    k8s: {
      ...connection,
      ...backingCluster,
      dns: {
        policy: key(forward.dns.policy.kind),
        servers: key(list(ip)),
        searches: key(list(text)),
        resolverConfig: key(path),
      },
      labelsToAdd: key(map(text)),
      annotationsToAdd: key(map(text)),
      affinitiesToAdd: passed,
      runtimeClassName: key(text),
      backend: inert,
    },
  },
  ...keys(inert, 'namespace apiVersion agentVersion head logsPath framework'),
};

export const format = {
  mode: needed(oneOf(['lite', 'autonomy', 'master'])),
  domainID: needed(domainId),
  domainKeyData: key(text),
  domainKeyFile: key(path),
  caFile: key(path),
  caKeyFile: key(path),
  logLevel: key(log.level.kind),
  protocol: keyOr(oneOf(['NOTLS', 'TLS', 'MTLS']), 'MTLS'),
  runtime: key(runtime.kind.kind),
  runk: { ...backingCluster, dnsServers: key(list(ip)) },
  capacity,
  reservedResources,
  image: {
    pullPolicy: key(oneOf(['local', 'remote'])),
    defaultRegistry: key(text),
    httpProxy: key(proxy),
    registries: listOf({ name: key(text), endpoint: key(text), ...login }),
  },
  logrotate: { maxFiles: key(anyInteger), maxFileSizeMB: key(anyInteger), maxAgeDays: key(anyInteger) },
  kusciaAPI: { token: { tokenFile: key(path) } },
  agent,
  ...keys(
    passed,
    `skiff rootDir masterEndpoint liteDeployToken datastoreEndpoint clusterToken enableWorkloadApprove dataMesh master
     confManager secretBackends domainRoute garbageCollection kusciaAPISans debug debugPort controllerDebugPort
     metricUpdatePeriod domainCertFile domainCertData caKeyData caCertData`,
  ),
};

export type KusciaFile = ValuesOf<typeof format>;

export const pluginFormats = {
  'image-security': {},
  'env-import': {
    usePodLabels: keyOr(yesNo, true),
    envList: listOf({
      envs: listOf({ name: needed(text), value: keyOr(text, '') }),
      selectors: listOf({ key: needed(text), value: keyOr(text, '') }),
    }),
  },
  'cert-issuance': { spareKeys: keyOr(integer(0, 1000), 64), validityDays: key(integer(1, 36_500)) },
  'config-render': {},
  'bandwidth-filter': { stripOnRunk: keyOr(yesNo, true) },
};

function keys(kind: Setting<unknown>, names: string): object {
  return Object.fromEntries(names.split(/\s+/).map((name) => [name, kind]));
}
