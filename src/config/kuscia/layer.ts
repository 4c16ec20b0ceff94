// From kuscia.yaml to the settings that every node has, with Kuscia's defaults in place of Skiff's.
import { join } from 'node:path';
import { strictPolicy } from '../../admission/policy.js';
import { readIfPresent } from '../../host/files.js';
import { canonicalRegistry } from '../../images/reference.js';
import type { DomainSettings } from '../../kuscia/settings.js';
import { type Layer, type Settings, sections } from '../sections.js';
import { KUSCIA_CONTAINERD } from './containerd.js';
import { findFirstAbove } from './domain.js';
import type { KusciaFile } from './format.js';

const MIB = 2 ** 20;
const DAY_MS = 86_400_000;
/** A lite domain's gateway routes on this name, and adds the credentials. */
const LITE_API_SERVER = 'http://apiserver.master.svc';

/** `given` is what flags, variables and the `skiff:` section say, which wins. */
export function buildLayer(kuscia: KusciaFile, domain: DomainSettings, root: string, given: Layer[]): Layer {
  const { agent, logrotate } = kuscia;
  const { cri } = agent.provider;
  const kind = given.find((layer) => layer.runtime?.kind)?.runtime?.kind ?? kuscia.runtime ?? agent.provider.runtime;
  const backing = { ...agent.provider.k8s, ...kuscia.runk };
  const logs =
    kind === 'kubernetes'
      ? { maxSize: backing.logMaxSize, maxFiles: backing.logMaxFiles, folder: backing.logDirectory }
      : { maxSize: cri.containerLogMaxSize, maxFiles: cri.containerLogMaxFiles };
  const stdout = logs.folder ?? agent.stdoutPath;
  const fileSize = (...megabytes: (number | undefined)[]): number => (findFirstAbove(0, ...megabytes) ?? 512) * MIB;
  return {
    node: {
      name: agent.node.nodeName ?? (domain.nameFile && readIfPresent(domain.nameFile)?.trim()),
      ip: agent.NodeIP,
    },
    cluster: { namespace: kuscia.domainID, ...buildClusterSettings(kuscia, root, given) },
    runtime: { kind, containerd: cri.remoteRuntimeEndpoint ?? join(root, KUSCIA_CONTAINERD) },
    pods: {
      manifests: agent.source.file.enable ? agent.source.file.path : undefined,
      clusterDns: cri.clusterDNS,
      clusterDomain: cri.clusterDomain,
      resolverFile: cri.resolverConfig,
      logs: {
        folder: stdout && join(stdout, 'pods'),
        maxSize: findFirstAbove(0, logs.maxSize) ?? fileSize(logrotate.maxFileSizeMB),
        maxFiles: findFirstAbove(1, logs.maxFiles, logrotate.maxFiles),
        maxAge: (findFirstAbove(0, logrotate.maxAgeDays) ?? 30) * DAY_MS,
      },
    },
    policy: { ...strictPolicy([domain.storageFolder]), allowPrivileged: agent.allowPrivileged, sealed: true },
    images: {
      defaultRegistry: domain.images.defaultEndpoint,
      proxy: kuscia.image.httpProxy,
      registries: buildRegistrySettings(domain, root),
    },
    forward: {
      kubeconfig: backing.kubeconfigFile,
      apiServer: backing.endpoint,
      namespace: backing.namespace,
      collectLogs: backing.enableLogging,
      labels: backing.labelsToAdd,
      annotations: backing.annotationsToAdd,
      runtimeClassName: backing.runtimeClassName,
      dns: {
        policy: backing.dns.policy ?? 'None',
        servers:
          backing.dnsServers ?? backing.dns.servers ?? given.find((layer) => layer.pods?.clusterDns)?.pods?.clusterDns,
        searches: backing.dns.searches,
        resolverFile: backing.dns.resolverConfig,
      },
    },
    log: {
      level: agent.log.level ?? kuscia.logLevel,
      file: agent.log.filename,
      maxSize: fileSize(agent.log.maxFileSizeMB, logrotate.maxFileSizeMB),
      maxFiles: findFirstAbove(0, agent.log.maxFiles, logrotate.maxFiles),
    },
  };
}

function buildClusterSettings({ mode, agent }: KusciaFile, root: string, given: Layer[]): Layer['cluster'] {
  if (given.some(({ cluster }) => cluster?.kubeconfig || cluster?.apiServer || cluster?.inCluster)) return {};
  const { kubeconfigFile, endpoint } = agent.source.apiserver;
  if (kubeconfigFile || endpoint) return { kubeconfig: kubeconfigFile, apiServer: endpoint };
  return mode === 'lite' ? { apiServer: LITE_API_SERVER } : { kubeconfig: join(root, 'etc/kubeconfig') };
}

function buildRegistrySettings({ images }: DomainSettings, root: string): Settings['images']['registries'] {
  const entries = images.registries.map(({ endpoint, login }) => ({
    host: canonicalRegistry(endpoint),
    username: login?.username,
    password: login?.password,
    plainHttp: /^http:\/\//i.test(endpoint) || undefined,
  }));
  return sections.images.registries.kind.read(entries, { path: ['image', 'registries'], folder: root });
}
