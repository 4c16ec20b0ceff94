/** What a metric is about. A node's metrics have none of these. */
export interface MetricSubject {
  numa?: number;
  cpu?: number;
  device?: string;
  podUid?: string;
  container?: string;
  /** A path from the top of the hierarchy. */
  cgroup?: string;
}

export interface MetricQuery extends MetricSubject {
  /** Katalyst's, such as `cpu.usage.container`. */
  name: string;
}

export interface Metric extends MetricQuery {
  value: number;
  /** When it was sampled, in milliseconds since the epoch. */
  time: number;
}

/** One figure as a collector reads it. A value that is undefined or NaN means that this machine does not have it. */
export interface Figure extends MetricQuery {
  value: number | undefined;
  /** The value only ever grows, and the metric is its growth per second. */
  isCounter?: boolean;
}

export type Collector = () => Figure[] | Promise<Figure[]>;

export const SUBJECT_FIELDS = ['numa', 'cpu', 'device', 'podUid', 'container', 'cgroup'] as const;

/** Figures about one subject, by name. Those in `counters` become rates. */
export function toFigures(
  subject: MetricSubject,
  suffix: string,
  gauges: Record<string, number | undefined>,
  counters: Record<string, number | undefined> = {},
): Figure[] {
  const figures = (values: typeof gauges, isCounter: boolean): Figure[] =>
    Object.entries(values).map(([name, value]) => ({ name: `${name}.${suffix}`, ...subject, value, isCounter }));
  return [...figures(gauges, false), ...figures(counters, true)];
}

/** A value that is missing stays so. */
export function scale(value: number | undefined, factor: number): number | undefined {
  return value === undefined ? undefined : value * factor;
}
