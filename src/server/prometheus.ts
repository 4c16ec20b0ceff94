import type { ServerResponse } from 'node:http';

export interface MetricFamily {
  name: string;
  help: string;
  type: 'counter' | 'gauge' | 'histogram';
  samples: Sample[];
}

export interface Sample {
  value: number;
  labels?: Record<string, string>;
  /** A histogram's `_bucket`, `_sum` or `_count`. */
  suffix?: string;
  /** When it was measured, in milliseconds since the epoch. */
  at?: number;
}

/** Answers with metrics in Prometheus's text format. */
export function sendMetrics(response: ServerResponse, families: MetricFamily[]): void {
  const lines = families.flatMap(({ name, help, type, samples }) => [
    `# HELP ${name} ${help}\n`,
    `# TYPE ${name} ${type}\n`,
    ...samples.map((sample) => formatLine(name, sample)),
  ]);
  response.writeHead(200, { 'content-type': 'text/plain; version=0.0.4; charset=utf-8' }).end(lines.join(''));
}

function formatLine(name: string, { value, labels = {}, suffix = '', at }: Sample): string {
  const pairs = Object.entries(labels).map(
    ([label, text]) => `${label}="${text.replace(/[\\"]/g, '\\$&').replaceAll('\n', '\\n')}"`,
  );
  const set = pairs.length > 0 ? `{${pairs.join(',')}}` : '';
  return `${name}${suffix}${set} ${value}${at === undefined ? '' : ` ${Math.round(at)}`}\n`;
}

/** Leaves out the subjects whose value is unknown. */
export function createFamily<T extends Pick<Sample, 'labels' | 'at'>>(
  type: 'counter' | 'gauge',
  name: string,
  help: string,
  subjects: readonly T[],
  getValue: (subject: T) => number | undefined,
): MetricFamily {
  const samples = subjects.flatMap((subject) => {
    const value = getValue(subject);
    return value === undefined || Number.isNaN(value) ? [] : [{ labels: subject.labels, value, at: subject.at }];
  });
  return { name, help, type, samples };
}

export class Counter {
  value = 0;

  samples(): Sample[] {
    return [{ value: this.value }];
  }
}

/** A counter or histogram for each set of labels that has been used. */
export class MetricVector<T extends { samples(): Sample[] }> {
  readonly #create: () => T;
  readonly #series = new Map<string, { labels: Record<string, string>; metric: T }>();

  constructor(create: () => T) {
    this.#create = create;
  }

  get(labels: Record<string, string>): T {
    const key = JSON.stringify(labels);
    const series = this.#series.get(key) ?? { labels, metric: this.#create() };
    this.#series.set(key, series);
    return series.metric;
  }

  samples(more?: Record<string, string>): Sample[] {
    return [...this.#series.values()].flatMap(({ labels, metric }) =>
      metric.samples().map((sample) => ({ ...sample, labels: { ...more, ...labels, ...sample.labels } })),
    );
  }
}

/** Counts observations in buckets with these upper bounds. */
export class Histogram {
  readonly #buckets: { bound: number; count: number }[];
  #sum = 0;
  #count = 0;

  constructor(bounds: number[]) {
    this.#buckets = bounds.map((bound) => ({ bound, count: 0 }));
  }

  observe(value: number): void {
    for (const bucket of this.#buckets) if (value <= bucket.bound) bucket.count += 1;
    this.#sum += value;
    this.#count += 1;
  }

  samples(): Sample[] {
    return [
      ...this.#buckets.map(({ bound, count }) => ({ suffix: '_bucket', labels: { le: String(bound) }, value: count })),
      { suffix: '_bucket', labels: { le: '+Inf' }, value: this.#count },
      { suffix: '_sum', value: this.#sum },
      { suffix: '_count', value: this.#count },
    ];
  }
}
