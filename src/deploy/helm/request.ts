import * as v from 'valibot';

/** Absent text comes as null, as nothing or as an empty string. */
export const OptionalText = v.nullish(v.string(), '');
export const Name = v.pipe(v.string(), v.nonEmpty('is empty'));
/** One of the platform's 64-bit IDs. */
export const Id = v.nullish(v.union([v.number(), v.bigint(), v.string()]), 0);

/** What to install, and under which name. */
export const ReleaseRequest = v.object({
  repoUrl: Name,
  chartName: Name,
  chartVersion: OptionalText,
  /** YAML. */
  values: OptionalText,
  releaseName: Name,
  namespace: OptionalText,
  commit: OptionalText,
  command: Id,
  v1Command: OptionalText,
  appServiceId: Id,
  v1AppServiceId: OptionalText,
  imagePullSecrets: v.nullish(v.array(v.object({ name: v.string() })), []),
  reUseValues: v.nullish(v.boolean(), false),
  /** `replicas` keeps the workloads' live counts, and `values` takes the chart's. Otherwise a count that the chart changes wins. */
  replicasStrategy: OptionalText,
});

export type ReleaseRequest = v.InferOutput<typeof ReleaseRequest>;

export interface ReleaseName {
  namespace: string;
  releaseName: string;
}

export const ChartLogin = v.object({
  url: v.pipe(v.string(), v.url('must be a URL')),
  userName: OptionalText,
  password: OptionalText,
});

export type ChartLogin = v.InferOutput<typeof ChartLogin>;
