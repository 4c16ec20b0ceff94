// Every setting of kubelet 1.34, and those that GKE and RKE2 add, by its path in a KubeletConfiguration or else its flag.
import { isIP } from 'node:net';
import { isMapping } from '../../kube/plain-data.js';
import {
  bytes,
  duration,
  InvalidValueError,
  integer,
  ip,
  type Kind,
  list,
  map,
  oneOf,
  path,
  port,
  scalar,
  text,
  yesNo,
} from '../kinds.js';
import { sections } from '../sections.js';

export interface Field {
  /** Without its dashes. */
  flag?: string;
  /** The flag needs no value. */
  isSwitch?: boolean;
  /** The flag may be repeated, and its values add up. */
  isList?: boolean;
}

export interface HonouredField<T> extends Field {
  kind: Kind<T>;
}

export interface UnhonouredField extends Field {
  /** The values that ask for what Skiff does anyway, in lower case. Unless given, those are `false`, 0 and nothing. */
  harmless?: string[];
  /** What Skiff does instead, where an operator needs to know. */
  instead?: string;
  /** It guards or limits something, so the start stops with this reason. */
  refusal?: string;
  /** The values, in lower case, that guard nothing after all. They only have no effect. */
  tolerated?: string[];
}

function field<T>(kind: Kind<T>, flag?: string): HonouredField<T> {
  const { type } = kind.schema;
  return { kind, flag, isSwitch: type === 'boolean', isList: type === 'array' || type === 'object' };
}

function withPreprocessing<T>(kind: Kind<T>, rewrite: (value: unknown) => unknown): Kind<T> {
  return { schema: kind.schema, read: (value, place) => kind.read(rewrite(value), place) };
}

const { node, pods, kubeletApi } = sections;
const count = integer(-1);

/** A flag writes `memory.available<100Mi`. */
const thresholds = withPreprocessing(map(node.pressure.memory.kind), (value) =>
  typeof value === 'string' ? value.replaceAll('<', '=') : value,
);

/** A file writes each taint as a mapping. */
const taints = withPreprocessing(node.taints.kind, (value) =>
  Array.isArray(value)
    ? value.map((it: Record<string, string>) =>
        isMapping(it) ? `${it.key ?? ''}${it.value ? `=${it.value}` : ''}:${it.effect}` : it,
      )
    : value,
);

const nodeIps: Kind<string[]> = {
  schema: text.schema,
  read(value, place) {
    const ips = list(ip).read(value, place);
    if (new Set(ips.map((each) => isIP(each))).size === ips.length) return ips;
    throw new InvalidValueError(place, 'must be one address, or an IPv4 and an IPv6 address');
  },
};

/** Read as the number of processors. */
const cpuList = scalar('a list of processors, such as 0-1,4', (words) => {
  const cpus = new Set<number>();
  for (const word of words.split(',')) {
    const [, first, last = first] = /^(\d{1,4})(?:-(\d{1,4}))?$/.exec(word.trim()) ?? [];
    if (first === undefined || Number(last) < Number(first)) return undefined;
    for (let cpu = Number(first); cpu <= Number(last); cpu++) cpus.add(cpu);
  }
  return cpus.size;
});

/** kubelet counts these periods in seconds. */
const periodsByPriority = withPreprocessing(node.shutdownGracePeriods.kind, (value) =>
  Array.isArray(value)
    ? value.map((it: { priority?: number; shutdownGracePeriodSeconds?: number } | null) => ({
        priority: it?.priority ?? 0,
        period: `${it?.shutdownGracePeriodSeconds ?? 0}s`,
      }))
    : value,
);

export const HONOURED = {
  '--config': field(path),
  '--config-dir': field(path),
  '--root-dir': field(path),
  '--kubeconfig': field(path),
  '--bootstrap-kubeconfig': field(path),
  '--cert-dir': field(path),
  '--hostname-override': field(node.name.kind),
  '--node-ip': field(nodeIps),
  '--node-labels': field(node.labels.kind),
  '--cloud-provider': field(oneOf(['external'])),
  '--image-credential-provider-config': field(path),
  '--image-credential-provider-bin-dir': field(path),

  providerID: field(text, 'provider-id'),
  registerWithTaints: field(taints, 'register-with-taints'),
  rotateCertificates: field(yesNo, 'rotate-certificates'),
  serverTLSBootstrap: field(yesNo, 'rotate-server-certificates'),
  featureGates: field(map(yesNo), 'feature-gates'),

  enableServer: field(yesNo, 'enable-server'),
  address: field(ip, 'address'),
  port: field(port, 'port'),
  tlsCertFile: field(path, 'tls-cert-file'),
  tlsPrivateKeyFile: field(path, 'tls-private-key-file'),
  tlsCipherSuites: field(kubeletApi.cipherSuites.kind, 'tls-cipher-suites'),
  tlsMinVersion: field(oneOf(['VersionTLS10', 'VersionTLS11', 'VersionTLS12', 'VersionTLS13']), 'tls-min-version'),
  'authentication.x509.clientCAFile': field(path, 'client-ca-file'),
  'authentication.webhook.enabled': field(yesNo, 'authentication-token-webhook'),
  'authentication.webhook.cacheTTL': field(duration, 'authentication-token-webhook-cache-ttl'),
  'authorization.webhook.cacheAuthorizedTTL': field(duration, 'authorization-webhook-cache-authorized-ttl'),
  'authorization.webhook.cacheUnauthorizedTTL': field(duration, 'authorization-webhook-cache-unauthorized-ttl'),
  healthzBindAddress: field(ip, 'healthz-bind-address'),
  healthzPort: field(port, 'healthz-port'),

  containerRuntimeEndpoint: field(text, 'container-runtime-endpoint'),
  imageServiceEndpoint: field(text, 'image-service-endpoint'),
  staticPodPath: field(path, 'pod-manifest-path'),
  podLogsDir: field(path),
  containerLogMaxSize: field(bytes, 'container-log-max-size'),
  containerLogMaxFiles: field(pods.logs.maxFiles.kind, 'container-log-max-files'),
  clusterDNS: field(list(ip), 'cluster-dns'),
  clusterDomain: field(text, 'cluster-domain'),
  resolvConf: field(
    withPreprocessing(path, (value) => (value === '' ? '/dev/null' : value)),
    'resolv-conf',
  ),
  allowedUnsafeSysctls: field(list(text), 'allowed-unsafe-sysctls'),
  // The flag is that of GKE's kubelet.
  defaultPodSysctls: field(map(text), 'pod-sysctls'),
  seccompDefault: field(yesNo, 'seccomp-default'),
  'crashLoopBackOff.maxContainerRestartPeriod': field(duration),
  shutdownGracePeriod: field(duration),
  shutdownGracePeriodCriticalPods: field(duration),
  shutdownGracePeriodByPodPriority: field(periodsByPriority),

  maxPods: field(integer(0), 'max-pods'),
  nodeStatusMaxImages: field(count, 'node-status-max-images'),
  podsPerCore: field(integer(0), 'pods-per-core'),
  podPidsLimit: field(count, 'pod-max-pids'),
  kubeReserved: field(node.reserved.kind, 'kube-reserved'),
  systemReserved: field(node.reserved.kind, 'system-reserved'),
  reservedSystemCPUs: field(cpuList, 'reserved-cpus'),
  enforceNodeAllocatable: field(list(text), 'enforce-node-allocatable'),
  cgroupDriver: field(oneOf(['cgroupfs', 'systemd']), 'cgroup-driver'),
  cgroupRoot: field(text, 'cgroup-root'),
  evictionHard: field(thresholds, 'eviction-hard'),
  mergeDefaultEvictionSettings: field(yesNo),
  imageGCHighThresholdPercent: field(integer(0, 100), 'image-gc-high-threshold'),
  imageGCLowThresholdPercent: field(integer(0, 100), 'image-gc-low-threshold'),
  imageMinimumGCAge: field(duration, 'minimum-image-ttl-duration'),
  serializeImagePulls: field(yesNo, 'serialize-image-pulls'),
  maxParallelImagePulls: field(integer(1)),

  failSwapOn: field(yesNo, 'fail-swap-on'),
  failCgroupV1: field(yesNo, 'fail-cgroupv1'),
  oomScoreAdj: field(integer(-1000, 1000), 'oom-score-adj'),
  'logging.format': field(oneOf(['text', 'json']), 'logging-format'),
  'logging.verbosity': field(integer(0), 'v'),
};

/** What was given for the honoured fields. */
export type KubeletValues = {
  [Name in keyof typeof HONOURED]?: (typeof HONOURED)[Name] extends HonouredField<infer T> ? T : never;
};

const ON = { isSwitch: true, harmless: ['true'] };
const NO_PINNING = 'Skiff pins no container to processors or NUMA nodes';
const NO_RATE_LIMIT = 'Skiff bounds its connections, not its rate';

const REFUSED: Record<string, UnhonouredField> = {
  cpuManagerPolicy: { flag: 'cpu-manager-policy', harmless: ['none'], refusal: NO_PINNING },
  memoryManagerPolicy: { flag: 'memory-manager-policy', harmless: ['none'], refusal: NO_PINNING },
  topologyManagerPolicy: {
    flag: 'topology-manager-policy',
    harmless: ['none'],
    tolerated: ['best-effort'],
    refusal: NO_PINNING,
  },
  qosReserved: { flag: 'qos-reserved', refusal: 'Skiff keeps no memory from the lower QoS classes' },
  evictionSoft: { flag: 'eviction-soft', refusal: 'Skiff evicts only at the thresholds of evictionHard' },
  enableDebuggingHandlers: { flag: 'enable-debugging-handlers', ...ON, refusal: 'Skiff always serves logs and exec' },
  tlsCurvePreferences: { refusal: "Skiff uses OpenSSL's default curves" },
  registerNode: { flag: 'register-node', ...ON, refusal: 'Skiff creates its Node if there is none' },
  staticPodURL: { flag: 'manifest-url', refusal: 'Skiff takes static pods only from staticPodPath' },
  runOnce: { flag: 'runonce', isSwitch: true, refusal: '"agent play" runs manifests once' },
  imagePullCredentialsVerificationPolicy: {
    harmless: ['neververifypreloadedimages'],
    tolerated: ['neververify'],
    refusal: 'Skiff lets any pod use an image that it did not pull itself',
  },
  '--register-schedulable': { ...ON, refusal: 'Skiff keeps pods off a new Node only by registerWithTaints' },
  '--lock-file': { refusal: 'Skiff locks its own root folder instead' },
  '--exit-on-lock-contention': { isSwitch: true, refusal: 'Skiff never yields to another kubelet' },
};

const WITHOUT_EFFECT: Record<string, UnhonouredField> = {
  'authentication.anonymous.enabled': {
    flag: 'anonymous-auth',
    isSwitch: true,
    instead: 'callers need a certificate or a token',
  },
  'authorization.mode': {
    flag: 'authorization-mode',
    harmless: ['webhook'],
    instead: 'the control plane decides what each caller may do',
  },
  readOnlyPort: { flag: 'read-only-port', instead: 'nothing is served without TLS but health' },
  cpuCFSQuota: { flag: 'cpu-cfs-quota', ...ON, instead: 'CPU limits are enforced' },
  cpuCFSQuotaPeriod: { flag: 'cpu-cfs-quota-period', harmless: ['100ms'], instead: 'the period is 100ms' },
  cgroupsPerQOS: { flag: 'cgroups-per-qos', ...ON, instead: 'each pod gets a cgroup' },
  'memorySwap.swapBehavior': { harmless: ['noswap'], instead: 'a container with a memory limit gets no swap' },
  protectKernelDefaults: {
    flag: 'protect-kernel-defaults',
    isSwitch: true,
    instead: 'no sysctl is changed or checked',
  },
  makeIPTablesUtilChains: { flag: 'make-iptables-util-chains', isSwitch: true, instead: 'iptables is left alone' },
  localStorageCapacityIsolation: { flag: 'local-storage-capacity-isolation', ...ON },
  enableControllerAttachDetach: { flag: 'enable-controller-attach-detach', ...ON },
  kubeAPIQPS: { flag: 'kube-api-qps', instead: NO_RATE_LIMIT },
  kubeAPIBurst: { flag: 'kube-api-burst', instead: NO_RATE_LIMIT },
  eventRecordQPS: { flag: 'event-qps', instead: NO_RATE_LIMIT },
  eventBurst: { flag: 'event-burst', instead: NO_RATE_LIMIT },
  registryPullQPS: { flag: 'registry-qps', instead: NO_RATE_LIMIT },
  registryBurst: { flag: 'registry-burst', instead: NO_RATE_LIMIT },
  enableContentionProfiling: { flag: 'contention-profiling', isSwitch: true },
  kernelMemcgNotification: { flag: 'kernel-memcg-notification', isSwitch: true },
  ...listFlagged({
    syncFrequency: 'sync-frequency',
    fileCheckFrequency: 'file-check-frequency',
    httpCheckFrequency: 'http-check-frequency',
    staticPodURLHeader: 'manifest-url-header',
    streamingConnectionIdleTimeout: 'streaming-connection-idle-timeout',
    nodeStatusUpdateFrequency: 'node-status-update-frequency',
    volumeStatsAggPeriod: 'volume-stats-agg-period',
    kubeletCgroups: 'kubelet-cgroups',
    systemCgroups: 'system-cgroups',
    systemReservedCgroup: 'system-reserved-cgroup',
    kubeReservedCgroup: 'kube-reserved-cgroup',
    cpuManagerPolicyOptions: 'cpu-manager-policy-options',
    cpuManagerReconcilePeriod: 'cpu-manager-reconcile-period',
    topologyManagerScope: 'topology-manager-scope',
    topologyManagerPolicyOptions: 'topology-manager-policy-options',
    reservedMemory: 'reserved-memory',
    runtimeRequestTimeout: 'runtime-request-timeout',
    hairpinMode: 'hairpin-mode',
    podCIDR: 'pod-cidr',
    maxOpenFiles: 'max-open-files',
    contentType: 'kube-api-content-type',
    evictionSoftGracePeriod: 'eviction-soft-grace-period',
    evictionPressureTransitionPeriod: 'eviction-pressure-transition-period',
    evictionMaxPodGracePeriod: 'eviction-max-pod-grace-period',
    evictionMinimumReclaim: 'eviction-minimum-reclaim',
    iptablesMasqueradeBit: 'iptables-masquerade-bit',
    iptablesDropBit: 'iptables-drop-bit',
    volumePluginDir: 'volume-plugin-dir',
    'logging.flushFrequency': 'log-flush-frequency',
    'logging.vmodule': 'vmodule',
  }),
  ...listNamed(`
    preloadedImagesVerificationAllowlist nodeStatusReportFrequency nodeLeaseDurationSeconds imageMaximumGCAge
    singleProcessOOMKill containerLogMaxWorkers containerLogMonitorInterval configMapAndSecretChangeDetectionStrategy
    showHiddenMetricsForVersion enableSystemLogHandler enableSystemLogQuery enableProfilingHandler
    enableDebugFlagsHandler memoryThrottlingFactor memoryReservationPolicy tracing userNamespaces logging.options

    --application-metrics-count-limit --boot-id-file --container-hints --containerd --containerd-namespace
    --event-storage-age-limit --event-storage-event-limit --experimental-mounter-path --global-housekeeping-interval
    --housekeeping-interval --log-json-info-buffer-size --log-text-info-buffer-size --machine-id-file
    --maximum-dead-containers --maximum-dead-containers-per-container --minimum-container-ttl-duration
    --pod-infra-container-image --runtime-cgroups --storage-driver-buffer-duration --storage-driver-db
    --storage-driver-host --storage-driver-password --storage-driver-table --storage-driver-user

    --azure-container-registry-config --cloud-config --container-runtime
    --log-file --log-file-max-size --stderrthreshold`),
  ...listNamed(
    `--enable-load-reader --experimental-allocatable-ignore-eviction --log-cadvisor-usage --log-json-split-stream
     --log-text-split-stream --storage-driver-secure --keep-terminated-pod-volumes --version
     --alsologtostderr --logtostderr`,
    { isSwitch: true },
  ),
};

/** Every field, by its name. */
export const FIELDS: ReadonlyMap<string, HonouredField<unknown> | UnhonouredField> = new Map(
  Object.entries({ ...HONOURED, ...REFUSED, ...WITHOUT_EFFECT }),
);

function listFlagged(flags: Record<string, string>): Record<string, UnhonouredField> {
  return Object.fromEntries(Object.entries(flags).map(([name, flag]) => [name, { flag }]));
}

function listNamed(names: string, each: UnhonouredField = {}): Record<string, UnhonouredField> {
  return Object.fromEntries(names.match(/\S+/g)?.map((name) => [name, each]) ?? []);
}
