// From kubelet's settings to those that every node has, with kubelet's defaults in place of Skiff's.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { UsageError } from '../../errors/errors.js';
import { countProcessors } from '../../host/machine.js';
import { parseLevels } from '../../log/levels.js';
import type { EvictionSignal, Threshold, Thresholds } from '../../node/thresholds.js';
import type { Layer, Settings } from '../sections.js';
import type { KubeletValues } from './fields.js';

export const PRESSURE_SIGNALS: Record<EvictionSignal, string> = {
  memory: 'memory.available',
  disk: 'nodefs.available',
  inodes: 'nodefs.inodesFree',
  pids: 'pid.available',
};

const KUBELET_DIR = '/var/lib/kubelet';
const CRITICAL_PRIORITY = 2_000_000_000;
const DEFAULT_THRESHOLDS: Record<string, Threshold> = {
  'memory.available': { amount: 100 * 2 ** 20 },
  'nodefs.available': { share: 0.1 },
  'nodefs.inodesFree': { share: 0.05 },
};

export function buildLayer(values: KubeletValues, [ip, secondaryIp]: string[]): Layer {
  const kubeletDir = values['--root-dir'] ?? KUBELET_DIR;
  // As under kubelet, this default does not follow --root-dir.
  const certDir = values['--cert-dir'] ?? join(KUBELET_DIR, 'pki');
  const maxPods = values.maxPods || 110;
  const maxBackoff = values['crashLoopBackOff.maxContainerRestartPeriod'];
  const { healthzPort = 10_248, healthzBindAddress = '127.0.0.1' } = values;
  const isCloudNode = values['--cloud-provider'] !== undefined;
  return {
    // Two kubelets on one machine have different folders, so two agents must too. The root folder is beside
    // kubelet's and not in it, since drivers mount that whole.
    rootDir: kubeletDir === KUBELET_DIR ? undefined : `${kubeletDir}-skiff`,
    node: {
      name: values['--hostname-override'],
      ip,
      secondaryIp,
      kubeletDir,
      labels: values['--node-labels'],
      taints: [
        ...(values.registerWithTaints ?? []),
        ...(isCloudNode
          ? [{ key: 'node.cloudprovider.kubernetes.io/uninitialized', value: 'true', effect: 'NoSchedule' } as const]
          : []),
      ],
      maxPods: values.podsPerCore ? Math.min(maxPods, values.podsPerCore * countProcessors()) : maxPods,
      maxImages: values.nodeStatusMaxImages === -1 ? Number.MAX_SAFE_INTEGER : values.nodeStatusMaxImages,
      reserved: sumReserved(values),
      pressure: buildThresholds(values),
      shutdownGracePeriods: buildShutdownPeriods(values),
    },
    cluster: {
      kubeconfig: values['--kubeconfig'],
      bootstrapKubeconfig: values['--bootstrap-kubeconfig'],
      certDir,
      rotateCertificates: values.rotateCertificates ?? false,
    },
    runtime: {
      kind: 'containerd',
      // The node is the whole machine, whatever limits the agent's own service has.
      cgroupParent: '/',
      containerd: values.containerRuntimeEndpoint,
      containerdImages: values.imageServiceEndpoint,
    },
    images: {
      credentialProviders: {
        config: values['--image-credential-provider-config'],
        binDir: values['--image-credential-provider-bin-dir'],
      },
      maxParallelPulls: values.serializeImagePulls ? 1 : values.maxParallelImagePulls,
      collect: {
        highPercent: values.imageGCHighThresholdPercent,
        lowPercent: values.imageGCLowThresholdPercent,
        minAge: values.imageMinimumGCAge,
      },
    },
    pods: {
      manifests: values.staticPodPath,
      clusterDns: values.clusterDNS,
      clusterDomain: values.clusterDomain ?? '',
      maxPids: (values.podPidsLimit ?? 0) > 0 ? values.podPidsLimit : undefined,
      resolverFile: values.resolvConf,
      logs: {
        folder: values.podLogsDir ?? '/var/log/pods',
        maxSize: values.containerLogMaxSize,
        maxFiles: values.containerLogMaxFiles,
        // kubelet keeps no logs of a deleted pod. Collectors get a moment to finish.
        maxAge: 60_000,
      },
      restartBackoff: { max: maxBackoff, initial: maxBackoff && Math.min(maxBackoff, 10_000) },
    },
    policy: { allowPrivileged: true, allowedUnsafeSysctls: values.allowedUnsafeSysctls },
    kubeletApi: buildApiSettings(values, certDir),
    health: { listen: healthzPort === 0 ? 'off' : { host: healthzBindAddress, port: healthzPort } },
    log: {
      format: values['logging.format'] ?? 'text',
      level: (values['logging.verbosity'] ?? 0) >= 4 ? parseLevels('debug') : undefined,
    },
  };
}

function sumReserved({ kubeReserved, systemReserved, reservedSystemCPUs }: KubeletValues): Record<string, number> {
  const sum = { ...kubeReserved };
  for (const [resource, amount] of Object.entries(systemReserved ?? {})) sum[resource] = (sum[resource] ?? 0) + amount;
  return reservedSystemCPUs ? { ...sum, cpu: reservedSystemCPUs } : sum;
}

/** Naming one signal turns the others off, unless they are merged. So does a share of 100%. */
function buildThresholds({ evictionHard, mergeDefaultEvictionSettings }: KubeletValues): Thresholds {
  const given = { ...((!evictionHard || mergeDefaultEvictionSettings) && DEFAULT_THRESHOLDS), ...evictionHard };
  const find = (of: EvictionSignal): Threshold => {
    const threshold = given[PRESSURE_SIGNALS[of]];
    return !threshold || threshold.share === 1 ? { amount: 0 } : threshold;
  };
  return { memory: find('memory'), disk: find('disk'), inodes: find('inodes'), pids: find('pids') };
}

function buildShutdownPeriods(values: KubeletValues): Settings['node']['shutdownGracePeriods'] | undefined {
  const { shutdownGracePeriod: total = 0, shutdownGracePeriodCriticalPods: critical = 0 } = values;
  if (critical > total) {
    throw new UsageError('shutdownGracePeriodCriticalPods is part of shutdownGracePeriod, so it must not be longer');
  }
  if (total === 0 || values.shutdownGracePeriodByPodPriority?.length) return values.shutdownGracePeriodByPodPriority;
  return [
    { priority: 0, period: total - critical },
    { priority: CRITICAL_PRIORITY, period: critical },
  ];
}

function buildApiSettings(values: KubeletValues, certDir: string): Layer['kubeletApi'] {
  const { tlsCertFile, tlsPrivateKeyFile, serverTLSBootstrap, featureGates, address } = values;
  // Callers may have pinned the certificate that kubelet made for itself.
  const selfSigned = { certFile: join(certDir, 'kubelet.crt'), keyFile: join(certDir, 'kubelet.key') };
  const hasSelfSigned = Object.values(selfSigned).every((file) => existsSync(file));
  return {
    clientCaFile: values.enableServer === false ? undefined : values['authentication.x509.clientCAFile'],
    port: values.port || undefined,
    // Go listens on both families for this address.
    address: address === '0.0.0.0' ? undefined : address,
    ...(tlsCertFile ? { certFile: tlsCertFile, keyFile: tlsPrivateKeyFile } : hasSelfSigned && selfSigned),
    requestCertificate: serverTLSBootstrap && featureGates?.RotateKubeletServerCertificate !== false,
    cipherSuites: values.tlsCipherSuites,
    minTlsVersion: values.tlsMinVersion === 'VersionTLS13' ? '1.3' : undefined,
    // kubelet's default is on only with --config; drop-ins are merged over the defaults of its flags.
    bearerTokens: values['authentication.webhook.enabled'] ?? values['--config'] !== undefined,
    cacheTtl: {
      tokens: values['authentication.webhook.cacheTTL'],
      allowed: values['authorization.webhook.cacheAuthorizedTTL'],
      denied: values['authorization.webhook.cacheUnauthorizedTTL'],
    },
  };
}
