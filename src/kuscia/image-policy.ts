import type { RegistryLogin } from '../images/contract.js';
import { applyDefaultRegistry, canonicalRegistry, tryParseReference } from '../images/reference.js';
import type { ImagePolicy } from '../pod-api/plugin.js';

export interface Registry {
  /** A host, with or without a path. */
  endpoint: string;
  login?: RegistryLogin;
}

export interface ImageSettings {
  /** Where short names are moved to. */
  defaultEndpoint?: string;
  /** The default one first. */
  registries: Registry[];
  /** Whether images may be pulled from any registry, only from those above, or not at all. */
  pull: 'any' | 'listed' | 'never';
}

export function createDomainImagePolicy({ defaultEndpoint, registries, pull }: ImageSettings): ImagePolicy {
  const getHost = ({ endpoint }: Registry): string => canonicalRegistry(endpoint);
  const findEntries = (reference: string): Registry[] => {
    const { registry, name = '' } = tryParseReference(reference) ?? {};
    const holds = ({ endpoint }: Registry): number => Number(name.startsWith(applyDefaultRegistry('', endpoint)));
    return registries.filter((entry) => getHost(entry) === registry).sort((a, b) => holds(b) - holds(a));
  };
  return {
    resolve: (name) => applyDefaultRegistry(name, defaultEndpoint),
    findLogin: (reference) => findEntries(reference).find(({ login }) => login)?.login,
    whyNotPull(reference) {
      if (pull === 'never') return 'image.pullPolicy is local; load the image with "agent image load"';
      if (pull === 'any' || findEntries(reference).length > 0) return undefined;
      const allowed = [...new Set(registries.map(getHost))].join(', ');
      return `this node pulls only from ${allowed}; add the registry to image.registries, or load the image`;
    },
  };
}
