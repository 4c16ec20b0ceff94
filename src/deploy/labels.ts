/** The labels by which Choerodon's platform, and the reports sent to it, tell objects apart. */
export const LABEL = {
  agent: 'choerodon.io',
  /** Also an annotation, on every object that was applied from git: the last commit that changed its file. */
  commit: 'choerodon.io/commit',

  release: 'choerodon.io/release',
  chart: 'choerodon.io/application',
  chartVersion: 'choerodon.io/version',
  appServiceId: 'choerodon.io/app-service-id',
  v1AppServiceId: 'choerodon.io/v1-app-service-id',
  /** The platform reads it in this spelling. */
  command: 'choeroodn.io/command',
  v1Command: 'choerodon.io/v1-command',
  noDelete: 'choerodon.io/no_delete',
  releaseCluster: 'choerodon.io/C7NHelmRelease-cluster',
  /** Names the platform that an automated test belongs to. */
  test: 'choerodon.io/test',

  network: 'choerodon.io/network',
  workload: 'choerodon.io/workload',
  parentWorkload: 'choerodon.io/parent-workload',
  parentWorkloadName: 'choerodon.io/parent-workload-name',
  claim: 'choerodon.io/pvc',
  volume: 'choerodon.io/pv',
  environment: 'choerodon.io/env',
  name: 'choerodon.io/name',
  /** On a Secret that stands for an uploaded Certificate. */
  uploadedCertificate: 'choerodon.io/tls-secret',
  /** Skiff's own, on the pods of a release's Job. Services select `release`, so those pods must not have that. */
  jobRelease: 'skiff/release',
} as const;

/** Text as a label can hold it: at most 63 letters, digits, `-`, `_` and `.`, with a letter or digit at each end. */
export function toLabelValue(text: string): string {
  return text
    .replace(/[^\w.-]/g, '_')
    .slice(0, 63)
    .replace(/^[-_.]+|[-_.]+$/g, '');
}
