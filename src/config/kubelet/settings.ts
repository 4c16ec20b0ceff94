import type { KubeletValues } from './fields.js';

/** What a node in kubelet's place is told beyond Skiff's own settings. */
export interface KubeletSettings {
  /** What has no effect, each as a sentence for the log. */
  warnings: string[];
  providerId?: string;
  /** A cloud's controller initializes the Node, and owns its addresses. */
  externalCloud?: { providedIps: string[] };
  cgroups: {
    /** The cgroup that holds `kubepods`. */
    root: string;
    driver?: 'cgroupfs' | 'systemd';
    /** Whether all pods together are held within the capacity less what is reserved. */
    enforcesAllocatable: boolean;
  };
  seccompDefault: boolean;
  defaultPodSysctls?: Record<string, string>;
  failSwapOn: boolean;
  failCgroupV1: boolean;
  oomScoreAdj: number;
}

export function buildKubeletSettings(values: KubeletValues, warnings: string[]): KubeletSettings {
  const providedIps = values['--node-ip']?.filter((ip) => ip !== '0.0.0.0' && ip !== '::') ?? [];
  return {
    warnings,
    providerId: values.providerID,
    externalCloud: values['--cloud-provider'] && { providedIps },
    cgroups: {
      root: values.cgroupRoot ?? '/',
      driver: values.cgroupDriver,
      enforcesAllocatable: values.enforceNodeAllocatable?.includes('pods') ?? true,
    },
    seccompDefault: values.seccompDefault ?? false,
    defaultPodSysctls: values.defaultPodSysctls,
    failSwapOn: values.failSwapOn ?? true,
    failCgroupV1: values.failCgroupV1 ?? false,
    oomScoreAdj: values.oomScoreAdj ?? -999,
  };
}
