// Mistakes in a container's resources that an API server lets through.
import { findClosestMatch } from '../errors/spelling.js';
import { isQuantity, parseQuantity } from '../kube/quantity.js';
import type { Container } from '../kube/types.js';
import type { Finding } from './finding.js';

const SIZES = ['memory', 'ephemeral-storage'];
const RESOURCES = ['cpu', ...SIZES];
/** Nobody means a size this small. */
const LEAST_BYTES = 64 * 1024;

export function diagnoseResources({ name: container, resources = {} }: Container): Finding[] {
  return (['limits', 'requests'] as const).flatMap((part) =>
    Object.entries(resources[part] ?? {}).flatMap(([resource, amount]) => {
      // A request that is left out is a copy of its limit.
      if (part === 'requests' && resources.limits?.[resource] === amount) return [];
      const found = SIZES.includes(resource) ? checkSize(resource, `${amount}`) : checkName(resource);
      return found ? { ...found, container, evidence: [`resources.${part}.${resource}: ${amount}`] } : [];
    }),
  );
}

function checkSize(resource: string, amount: string): Omit<Finding, 'evidence'> | undefined {
  const bytes = isQuantity(amount) ? parseQuantity(amount) : 0;
  if (bytes <= 0 || bytes >= LEAST_BYTES || !/[\dm]$/.test(amount)) return undefined;
  const isMilli = amount.endsWith('m');
  return {
    cause: 'resource-unit',
    summary: isMilli
      ? `Its ${resource} of ${amount} is ${Number.parseFloat(amount) / 1000} bytes: "m" means thousandths.`
      : `Its ${resource} of ${amount} has no unit, so it is ${amount} bytes.`,
    advice: `Write ${isMilli ? `${amount.slice(0, -1)}Mi` : `a unit, as in ${amount}Mi or ${amount}Gi`}.`,
  };
}

function checkName(resource: string): Omit<Finding, 'evidence'> | undefined {
  const meant = RESOURCES.includes(resource) ? undefined : findClosestMatch(resource, RESOURCES);
  if (!meant) return undefined;
  return { cause: 'resource-name', summary: `There is no resource called ${resource}.`, advice: `Write ${meant}.` };
}
