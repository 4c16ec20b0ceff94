// What both ends of Kubernetes' remote command protocol agree on.
import { Readable } from 'node:stream';
import { tryParseJson } from '../host/json.js';
import type { ProcessStreams, TerminalSize } from './contract.js';
import { RemoteError } from './errors.js';

export const V4 = 'v4.channel.k8s.io';
/** In the order of their WebSocket channel numbers. `error` carries the outcome. */
export const STREAM_TYPES = ['stdin', 'stdout', 'stderr', 'error', 'resize'] as const;
export type StreamType = (typeof STREAM_TYPES)[number];

const MAX_SIZE_CHARACTERS = 256;
const MAX_QUEUED_SIZES = 16;

/** The streams that a request asks for. */
export interface WantedStreams {
  stdin: boolean;
  stdout: boolean;
  stderr: boolean;
  tty: boolean;
}

/** What to ask a server for, in order to run a command on these streams. It insists on at least one. */
export function toWantedStreams({ stdin, stdout, stderr, tty }: ProcessStreams): WantedStreams {
  const wanted = { stdin: stdin !== undefined, stderr: stderr !== undefined && !tty, tty };
  return { ...wanted, stdout: stdout !== undefined || !(wanted.stdin || wanted.stderr) };
}

/** Reads the parameters by which kubelet is asked for streams. */
export function parseWantedStreams(query: URLSearchParams): WantedStreams {
  const isSet = (name: string): boolean => query.get(name) === '1';
  return { stdin: isSet('input'), stdout: isSet('output'), stderr: isSet('error') && !isSet('tty'), tty: isSet('tty') };
}

export function listStreamTypes({ stdin, stdout, stderr, tty }: WantedStreams): StreamType[] {
  const isUsed = { stdin, stdout, stderr: stderr && !tty, error: true, resize: tty };
  return STREAM_TYPES.filter((type) => isUsed[type]);
}

/** The text of the error stream: a Status from v4 on, and before that a bare message for a failure alone. */
export function encodeOutcome(outcome: { exitCode: number } | { failure: string }, protocol: string): string {
  const asStatus = /^v[45]\./.test(protocol);
  const failure = (message: string, fields: object): string =>
    asStatus ? JSON.stringify({ metadata: {}, status: 'Failure', message, ...fields }) : message;
  if ('failure' in outcome) return failure(outcome.failure, { reason: 'InternalError', code: 500 });
  if (outcome.exitCode === 0) return asStatus ? JSON.stringify({ metadata: {}, status: 'Success' }) : '';
  return failure(`command terminated with non-zero exit code: ${outcome.exitCode}`, {
    reason: 'NonZeroExitCode',
    details: { causes: [{ reason: 'ExitCode', message: String(outcome.exitCode) }] },
  });
}

/** The exit code in a v4 error stream. Anything else fails with a {@link RemoteError}. */
export function decodeOutcome(text: string): number {
  if (!text) throw new RemoteError('the connection was lost before the command ended');
  const status = tryParseJson<{ status?: string; message?: string; details?: { causes?: Record<string, string>[] } }>(
    text,
  );
  if (status?.status === 'Success') return 0;
  const causes = Array.isArray(status?.details?.causes) ? status.details.causes : [];
  const exitCode = Number(causes.find((cause) => cause?.reason === 'ExitCode')?.message);
  if (Number.isInteger(exitCode)) return exitCode;
  throw new RemoteError(status?.message ?? text);
}

export function encodeSize({ width, height }: TerminalSize): string {
  return `${JSON.stringify({ Width: width, Height: height })}\n`;
}

/** Reads `input` to its end whether or not anyone takes the sizes, so that it never holds up the other streams. */
export function decodeSizes(input: Readable): AsyncIterable<TerminalSize> {
  const sizes = new Readable({ objectMode: true, read: () => {} });
  let partial = '';
  input.on('data', (chunk: Buffer) => {
    const texts = (partial + chunk.toString('latin1')).toLowerCase().split('}');
    partial = (texts.pop() ?? '').slice(-MAX_SIZE_CHARACTERS);
    for (const text of texts.slice(-MAX_QUEUED_SIZES)) {
      const { width, height } = tryParseJson<Partial<TerminalSize>>(`${text}}`) ?? {};
      if (!isDimension(width) || !isDimension(height)) continue;
      if (sizes.readableLength >= MAX_QUEUED_SIZES) sizes.read();
      sizes.push({ width, height });
    }
  });
  const end = (): boolean => sizes.push(null);
  input.once('end', end).once('close', end);
  return sizes;
}

function isDimension(value: unknown): value is number {
  return typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= 0xffff;
}
