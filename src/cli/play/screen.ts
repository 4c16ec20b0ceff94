import { printable } from '../../log/printable.js';
import { allContainers } from '../../pod-api/pod.js';
import type { StreamName } from '../../pods/logs/decoder.js';
import { type Declared, type DeclaredPod, isWorkload } from '../../sources/manifests/declared.js';
import { createSamplePod } from '../../sources/workloads/reconcile.js';
import { countPods } from '../../sources/workloads/workload.js';
import { createLinePrefixer, createPainter } from '../output.js';
import { makesPods } from './inputs.js';

const TONES = { progress: 'dim', success: 'green', warning: 'yellow', failure: 'red' } as const;
const LABEL_COLOURS = ['cyan', 'magenta', 'blue', 'yellow', 'green'] as const;

export type Tone = keyof typeof TONES;

/** Prints one stream of one run of a container. Each call resolves once the reader has taken the bytes. */
export interface Printer {
  write(bytes: Buffer): Promise<void>;
  /** Prints a last line that has no newline. */
  end(): Promise<void>;
}

/**
 * Containers' standard output and error go to this command's, and progress to standard error. The output of a single
 * container is passed on byte for byte. With several, each line starts with its container's label.
 */
export class Screen {
  readonly #isQuiet: boolean;
  readonly #showsNamespaces: boolean;
  readonly #isLabelled: boolean;
  readonly #labelWidth: number;
  /** Whether containers' output has left an unfinished line where progress is printed. */
  #isInsideLine = false;

  constructor(objects: Declared[], isQuiet: boolean) {
    const pods = objects
      .filter(makesPods)
      .map((it) => (isWorkload(it) ? createSamplePod(it, '') : (it.object as DeclaredPod)));
    this.#isQuiet = isQuiet;
    this.#showsNamespaces = new Set(pods.map(({ metadata }) => metadata.namespace)).size > 1;
    const labels = pods.flatMap((pod) => allContainers(pod.spec).map(({ name }) => this.formatPrefix(pod, name)));
    this.#labelWidth = labels.reduce((most, { length }) => Math.max(most, length), 0);
    this.#isLabelled = labels.length > 1 || objects.some((it) => isWorkload(it) && countPods(it.object) > 1);
  }

  /** As short as is unambiguous in this play. */
  formatPrefix({ metadata, spec }: DeclaredPod, container?: string): string {
    const parts = [
      this.#showsNamespaces && metadata.namespace,
      metadata.name,
      allContainers(spec).length > 1 && container,
    ];
    return parts.filter(Boolean).join('/');
  }

  say(tone: Tone, sentence: string): void {
    if (this.#isQuiet && (tone === 'progress' || tone === 'success')) return;
    const lineBreak = this.#isInsideLine ? '\n' : '';
    this.#isInsideLine = false;
    process.stderr.write(`${lineBreak}${createPainter(process.stderr)(TONES[tone], `==> ${printable(sentence)}`)}\n`);
  }

  openPrinter(label: string, stream: StreamName): Printer {
    const sum = Buffer.from(label).reduce((total, byte) => total + byte, 0);
    const colour = LABEL_COLOURS[sum % LABEL_COLOURS.length] ?? 'cyan';
    const prefix = createPainter(process[stream])(colour, `${label.padEnd(this.#labelWidth)} | `);
    const addPrefix = createLinePrefixer(prefix);
    return {
      write: (bytes) => this.#print(stream, this.#isLabelled ? addPrefix(bytes) : bytes),
      end: () => this.#print(stream, addPrefix()),
    };
  }

  async #print(stream: StreamName, bytes: Buffer): Promise<void> {
    if (bytes.length === 0) return;
    if (stream === 'stderr' || process.stdout.isTTY) this.#isInsideLine = bytes.at(-1) !== 0x0a;
    await new Promise((done) => process[stream].write(bytes, done));
  }
}
