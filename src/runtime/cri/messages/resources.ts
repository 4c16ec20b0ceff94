import type { Resources } from '../../config.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';

/** CRI has no field for `pidsLimit`. */
export function toResources(resources: Resources): Sent<'LinuxContainerResources'> {
  return {
    cpuShares: resources.cpuShares,
    cpuQuota: resources.cpuQuotaUs,
    cpuPeriod: resources.cpuPeriodUs,
    cpusetCpus: resources.cpusetCpus,
    cpusetMems: resources.cpusetMems,
    memoryLimitInBytes: resources.memoryLimitBytes,
    memorySwapLimitInBytes: resources.memorySwapLimitBytes,
    oomScoreAdj: resources.oomScoreAdj,
  };
}

export function fromResources(resources: Received<'LinuxContainerResources'> | null | undefined): Resources {
  return omitZeroFields({
    cpuShares: resources?.cpuShares,
    cpuQuotaUs: resources?.cpuQuota,
    cpuPeriodUs: resources?.cpuPeriod,
    cpusetCpus: resources?.cpusetCpus,
    cpusetMems: resources?.cpusetMems,
    memoryLimitBytes: resources?.memoryLimitInBytes,
    memorySwapLimitBytes: resources?.memorySwapLimitInBytes,
    oomScoreAdj: resources?.oomScoreAdj,
  });
}
