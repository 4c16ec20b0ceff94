import type { ServerResponse } from 'node:http';
import { UserError } from '../../errors/errors.js';
import type { Route } from '../control/route.js';

export interface Check {
  name: string;
  /** Why it fails, if it does. */
  error?: string;
}

export type Probes = Record<'liveness' | 'readiness' | 'startup', () => Check[]>;

/** The three named paths answer as Juju's probe server does, which gives this status for a failure. */
const PROBE_FAILS = 418;

/** `/liveness`, `/readiness` and `/startup`, and `/healthz`, which is one of them in kubelet's form. */
export function probeRoutes(probes: Probes, behindHealthz: keyof Probes = 'readiness'): Route[] {
  const healthz: Route = {
    method: 'GET',
    path: '/healthz',
    handle({ response }) {
      const checks = probes[behindHealthz]();
      if (checks.every(passes)) sendText(response, 200, 'ok');
      else sendText(response, 503, checks.map(formatLine).join(''));
    },
  };
  const named = Object.entries(probes).map(
    ([name, probe]): Route => ({
      method: 'GET',
      path: `/${name}`,
      handle({ query, response }) {
        const detailed = isTrue(query.get('detailed') ?? 'false');
        const checks = probe();
        const details = checks.map(formatLine).join('');
        if (checks.every(passes)) sendText(response, 200, `OK: probe ${name}\n${detailed ? details : ''}`);
        else sendText(response, PROBE_FAILS, `Failed: probe ${name}\n${details}`);
      },
    }),
  );
  return [healthz, ...named];
}

export function sendText(response: ServerResponse, status: number, text: string): void {
  response.writeHead(status, { 'content-type': 'text/plain; charset=utf-8', 'x-content-type-options': 'nosniff' });
  response.write(text);
}

function passes(check: Check): boolean {
  return check.error === undefined;
}

function formatLine({ name, error }: Check): string {
  return error === undefined ? `+ ${name}\n` : `- ${name}: ${error.replaceAll('\n', ' ')}\n`;
}

function isTrue(word: string): boolean {
  if (!/^(1|t|true|0|f|false|)$/i.test(word)) throw new UserError('detailed must be true or false');
  return /^(1|t|true|)$/i.test(word);
}
