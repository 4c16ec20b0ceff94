import { readIfPresent } from '../../host/files.js';
import type { Pod } from '../../kube/types.js';
import type { PodEvent } from '../../pod-api/source.js';
import type { DnsConfig } from '../../runtime/config.js';

export interface DnsSettings {
  /** With none, `ClusterFirst` pods get the node's resolver. */
  clusterDns: string[];
  clusterDomain: string;
  /** The node's resolver file, if it is not /etc/resolv.conf. */
  resolverFile?: string;
}

/** What resolvers read. */
const LIMITS = { servers: 3, searches: 32, searchChars: 2048, domainChars: 253 };

/** The pod's resolver settings, or undefined where they are simply the node's. */
export function generateDnsConfig(
  pod: Pod,
  settings: DnsSettings,
  record: (event: PodEvent) => void,
): DnsConfig | undefined {
  const { dnsPolicy = 'ClusterFirst', dnsConfig, hostNetwork } = pod.spec;
  const wantsCluster = dnsPolicy === 'ClusterFirstWithHostNet' || (dnsPolicy === 'ClusterFirst' && !hostNetwork);
  const usesCluster = wantsCluster && settings.clusterDns.length > 0;
  if (!usesCluster && dnsPolicy !== 'None' && !dnsConfig && !settings.resolverFile) return undefined;

  const inherited = parseResolverFile(
    dnsPolicy === 'None' ? '' : (readIfPresent(settings.resolverFile ?? '/etc/resolv.conf') ?? ''),
  );
  const base = usesCluster ? clusterConfig(pod.metadata.namespace, settings, inherited) : inherited;
  const options = (dnsConfig?.options ?? []).map(({ name = '', value }) => (value ? `${name}:${value}` : name));
  return applyLimits(
    {
      servers: [...new Set([...base.servers, ...(dnsConfig?.nameservers ?? [])])],
      searches: [...new Set([...base.searches, ...(dnsConfig?.searches ?? [])])],
      options: [...new Map([...base.options, ...options].map((option) => [option.split(':')[0], option])).values()],
    },
    record,
  );
}

function clusterConfig(namespace: string, { clusterDns, clusterDomain }: DnsSettings, node: DnsConfig): DnsConfig {
  const searches = clusterDomain ? [`${namespace}.svc.${clusterDomain}`, `svc.${clusterDomain}`, clusterDomain] : [];
  return { servers: clusterDns, searches: [...searches, ...node.searches], options: ['ndots:5'] };
}

export function parseResolverFile(text: string): DnsConfig {
  const config: DnsConfig = { servers: [], searches: [], options: [] };
  for (const line of text.split('\n')) {
    const [keyword, ...values] = line
      .replace(/[#;].*/, '')
      .trim()
      .split(/\s+/);
    if (keyword === 'nameserver') config.servers.push(...values.slice(0, 1));
    if (keyword === 'search') config.searches = values.map((domain) => domain.replace(/\.$/, '')).filter(Boolean);
    if (keyword === 'options') config.options.push(...values);
  }
  return config;
}

function applyLimits(config: DnsConfig, record: (event: PodEvent) => void): DnsConfig {
  const servers = config.servers.slice(0, LIMITS.servers);
  const searches = config.searches.filter((domain) => domain.length <= LIMITS.domainChars).slice(0, LIMITS.searches);
  while (searches.join(' ').length > LIMITS.searchChars) searches.pop();

  const warn = (message: string): void => record({ type: 'Warning', reason: 'DNSConfigForming', message });
  if (servers.length < config.servers.length) {
    warn(
      `Nameserver limits were exceeded, some nameservers have been omitted, the applied nameserver line is: ${servers.join(' ')}`,
    );
  }
  if (searches.length < config.searches.length) {
    warn(
      `Search Line limits were exceeded, some search paths have been omitted, the applied search line is: ${searches.join(' ')}`,
    );
  }
  return { servers, searches, options: config.options };
}
