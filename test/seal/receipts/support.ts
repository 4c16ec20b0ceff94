import { createPrivateKey, X509Certificate } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { sha256 } from '../../../src/host/sha256.js';
import { locateReceipts } from '../../../src/seal/receipts/layout.js';
import { ReceiptLog, type ReceiptLogOptions } from '../../../src/seal/receipts/log.js';
import { ReceiptReader } from '../../../src/seal/receipts/reader.js';
import { locateSegment } from '../../../src/seal/receipts/segments.js';
import type { RunFacts } from '../../../src/seal/receipts/statement.js';
import { verifyChain } from '../../../src/seal/receipts/verify.js';
import { runCommand } from '../../support/agent.js';
import type { KeyPair } from '../../support/certificates.js';
import { temporaryFolder } from '../../support/folders.js';

export const file = (name: string, content = name) => ({
  name,
  digest: { sha256: sha256(content) },
  size: content.length,
});
export const opened = (name: string, content = name) => ({ ...file(name, content), access: 'opened' as const });

export function facts(name: string, more: Partial<RunFacts> = {}): RunFacts {
  return {
    pod: { namespace: 'bob', name, uid: `uid-${name}` },
    outcome: 'Succeeded',
    containers: [],
    inputs: [],
    outputs: [],
    logs: [],
    peers: [],
    refused: [],
    isolation: { runtime: 'process', mechanisms: ['namespaces'], notEnforced: [] },
    ...more,
  };
}

/** A value for every field that a caller can give. */
export const everyFact = facts('psi-0', {
  task: { id: 'psi', initiator: 'alice', inputDigest: { sha256: sha256('{}') } },
  fingerprint: `sha256:${sha256('app')}`,
  approval: { name: 'secretflow', digest: { sha256: sha256('approval') } },
  startedAt: '2025-01-02T15:04:05Z',
  finishedAt: '2025-01-02T15:05:35.500Z',
  containers: [
    {
      name: 'app',
      image: 'example.test/psi:1',
      imageDigest: `sha256:${sha256('image')}`,
      restartCount: 0,
      startedAt: '2025-01-02T15:04:05Z',
      finishedAt: '2025-01-02T15:05:35.500Z',
      exitCode: 0,
      reason: 'Completed',
      cpuSeconds: 12.5,
      peakMemoryBytes: 3 << 20,
    },
  ],
  inputs: [
    opened('data/customers.csv'),
    { ...file('data/notes.txt'), access: 'granted', changed: true },
    { name: 'data/gone.csv', access: 'granted', error: 'ENOENT' },
  ],
  outputs: [file('data/answer.csv', '42\n'), { name: 'data/db', error: 'changed while it was read' }],
  unpublished: [file('data/scratch')],
  logs: [file('app/0.log')],
  peers: [{ destination: 'psi-0-spu.alice.svc:80', connections: 2, bytesSent: 2048, bytesReceived: 100 }],
  refused: [{ kind: 'http', target: 'apiserver.master.svc', count: 3 }],
  refusedOmitted: 7,
  isolation: { runtime: 'process', mechanisms: ['landlock'], notEnforced: ['network'] },
});

export const toAuthority = ({ cert, key }: KeyPair) => ({
  certificate: new X509Certificate(cert),
  key: createPrivateKey(key),
});

/** The receipts of a root folder of its own. */
export class TestNode {
  readonly root: string;
  readonly paths;
  readonly warnings: string[] = [];
  log: ReceiptLog;
  authority?: ReturnType<NonNullable<ReceiptLogOptions['authority']>>;

  constructor(root = temporaryFolder()) {
    this.root = root;
    this.paths = locateReceipts(join(root, 'var/agent'));
    this.log = this.#createLog();
  }

  async restart(): Promise<void> {
    await this.log.close();
    this.log = this.#createLog();
    await this.log.open();
  }

  add(name: string, more: Partial<RunFacts> = {}): Promise<number> {
    return this.log.append(name, facts(name, more));
  }

  /** Adds pod-FIRST to pod-LAST in one burst. */
  fill(first: number, last: number): Promise<number[]> {
    return Promise.all(range(first, last).map((n) => this.add(`pod-${n}`, { outputs: [file(`data/${n}`)] })));
  }

  async read<T>(work: (reader: ReceiptReader) => T): Promise<T> {
    const reader = await ReceiptReader.open(this.paths);
    try {
      return work(reader);
    } finally {
      reader.close();
    }
  }

  breaks(): string[] {
    return verifyChain(this.paths).breaks;
  }

  /** Rewrites the first segment. The last of `lines` is empty. */
  edit(change: (lines: string[]) => unknown): void {
    const path = locateSegment(this.paths, 1);
    const lines = readFileSync(path, 'utf8').split('\n');
    change(lines);
    writeFileSync(path, lines.join('\n'));
  }

  cli(...args: string[]) {
    return runCommand(['--root-dir', this.root, 'receipts', ...args]);
  }

  #createLog(): ReceiptLog {
    const warn = (message: string) => this.warnings.push(message);
    return new ReceiptLog(this.paths, { nodeName: 'node-a', authority: () => this.authority, warn });
  }
}

export function range(first: number, last: number): number[] {
  return Array.from({ length: last - first + 1 }, (_, at) => first + at);
}

export const numbers = (found: Iterable<{ number: number }>) => [...found].map(({ number }) => number);
