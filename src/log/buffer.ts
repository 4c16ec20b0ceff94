export interface BufferCounts {
  enqueued: number;
  sent: number;
  dropped: number;
}

interface Batch {
  text: string;
  records: number;
}

/** Log records on their way to a sink that may be away. When it is full the oldest go, and the sink is told how many. */
export class LogBuffer {
  readonly counts: BufferCounts = { enqueued: 0, sent: 0, dropped: 0 };
  readonly #maxBytes: number;
  /** By sequence number, the oldest first. */
  readonly #lines = new Map<number, string>();
  #oldest = 0;
  #bytes = 0;
  /** Dropped since the sink was last told. */
  #gap = 0;
  #batch?: Batch;
  #wake?: () => void;

  constructor(maxBytes: number) {
    this.#maxBytes = maxBytes;
  }

  get isEmpty(): boolean {
    return this.#lines.size === 0 && this.#gap === 0 && !this.#batch;
  }

  add(line: string): void {
    this.#lines.set(this.counts.enqueued++, line);
    this.#bytes += Buffer.byteLength(line);
    while (this.#bytes > this.#maxBytes) {
      this.#takeOldest();
      this.counts.dropped += 1;
      this.#gap += 1;
    }
    this.#wake?.();
  }

  /** Resolves when there is something to send, or `signal` aborts. */
  async filled(signal: AbortSignal): Promise<void> {
    if (!this.isEmpty || signal.aborted) return;
    const wake = (): void => this.#wake?.();
    signal.addEventListener('abort', wake);
    await new Promise<void>((resolve) => {
      this.#wake = resolve;
    });
    signal.removeEventListener('abort', wake);
  }

  /**
   * Offers the oldest records, about `batchBytes` of them. If `deliver` fails, the same batch is offered next time;
   * it no longer counts towards the limit. One call at a time.
   */
  async send(batchBytes: number, deliver: (text: string) => Promise<void>): Promise<void> {
    this.#batch ??= this.#takeBatch(batchBytes);
    await deliver(this.#batch.text);
    this.counts.sent += this.#batch.records;
    this.#batch = undefined;
  }

  #takeBatch(batchBytes: number): Batch {
    const batch = { text: this.#gap > 0 ? formatGapRecord(this.#gap) : '', records: 0 };
    this.#gap = 0;
    for (; this.#lines.size > 0 && batch.text.length < batchBytes; batch.records++) batch.text += this.#takeOldest();
    return batch;
  }

  #takeOldest(): string {
    const line = this.#lines.get(this.#oldest) ?? '';
    this.#lines.delete(this.#oldest++);
    this.#bytes -= Buffer.byteLength(line);
    return line;
  }
}

function formatGapRecord(dropped: number): string {
  const msg = `${dropped} log records were dropped, because the buffer filled before they could be sent`;
  return `${JSON.stringify({ level: 'warn', time: new Date().toISOString(), module: 'log', dropped, msg })}\n`;
}
