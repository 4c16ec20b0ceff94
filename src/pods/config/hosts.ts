// A pod's host name and its /etc/hosts.
import { readIfPresent } from '../../host/files.js';
import type { Pod } from '../../kube/types.js';

const MAX_LABEL_LENGTH = 63;
const MAX_KERNEL_HOSTNAME_LENGTH = 64;

const STANDARD_ENTRIES = [
  '127.0.0.1\tlocalhost',
  '::1\tlocalhost ip6-localhost ip6-loopback',
  'fe00::0\tip6-localnet',
  'fe00::0\tip6-mcastprefix',
  'fe00::1\tip6-allnodes',
  'fe00::2\tip6-allrouters',
];

/** What `hostname` prints in the pod. Empty, on the node's network, keeps the node's. */
export function kernelHostname(pod: Pod, clusterDomain: string): string {
  if (pod.spec.hostNetwork) return '';
  const { short, full } = getPodHostNames(pod, clusterDomain);
  if (!full || !pod.spec.setHostnameAsFQDN) return short;
  if (full.length <= MAX_KERNEL_HOSTNAME_LENGTH) return full;
  throw new Error(
    `failed to construct FQDN from pod hostname and cluster domain, FQDN ${full} is too long ` +
      `(${MAX_KERNEL_HOSTNAME_LENGTH} characters is the max, ${full.length} characters requested)`,
  );
}

export function hostsFileContent(pod: Pod, podIPs: string[], clusterDomain: string): string {
  const aliases = (pod.spec.hostAliases ?? []).map(({ ip, hostnames = [] }) => [ip, ...hostnames].join('\t'));
  const added = aliases.length > 0 ? lines(['', '# Entries added by HostAliases.', ...aliases]) : '';
  if (pod.spec.hostNetwork) {
    return `# Kubernetes-managed hosts file (host network).\n${readIfPresent('/etc/hosts') ?? ''}${added}`;
  }
  const { short, full } = getPodHostNames(pod, clusterDomain);
  const own = podIPs.map((ip) => (full ? `${ip}\t${full}\t${short}` : `${ip}\t${short}`));
  return lines(['# Kubernetes-managed hosts file.', ...STANDARD_ENTRIES, ...own]) + added;
}

function getPodHostNames({ metadata, spec }: Pod, clusterDomain: string): { short: string; full?: string } {
  const short = (spec.hostnameOverride || spec.hostname || metadata.name)
    .slice(0, MAX_LABEL_LENGTH)
    .replace(/[-.]+$/, '');
  if (spec.hostnameOverride || !spec.subdomain) return { short };
  return { short, full: `${short}.${spec.subdomain}.${metadata.namespace}.svc.${clusterDomain}` };
}

function lines(texts: string[]): string {
  return `${texts.join('\n')}\n`;
}
