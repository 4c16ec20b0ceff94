import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import * as v from 'valibot';
import { UserError } from '../../../errors/errors.js';
import { isSuccess } from '../../../kube/exchange.js';
import { withTimeout } from '../../../time/timers.js';
import { audit } from '../../audit/audit.js';
import type { AuditPolicy } from '../../audit/policy.js';
import { readCluster } from '../../audit/sources.js';
import { stringifyExact } from '../../exact-json.js';
import { Id, OptionalText } from '../../helm/request.js';
import { clusterOf, type Link } from '../context.js';
import { dialServer } from '../dial.js';
import type { Handlers } from '../dispatcher.js';

const ScanRequest = v.object({ recordId: Id, namespace: OptionalText });
const POST_TIMEOUT_MS = 60_000;

export function auditCommands(link: Link, policy: AuditPolicy): Handlers {
  return {
    polaris_scan_cluster: {
      permission: 'audit',
      async run(call): Promise<void> {
        const { deployer, restricted } = clusterOf(link);
        if (restricted) return link.log.warn('the platform asked for an audit, which restricted mode leaves out');
        const { recordId, namespace } = call.read(ScanRequest);
        const polarisResult = audit(await readCluster(deployer, namespace || undefined), policy);
        const body = stringifyExact({ recordId, polarisResult });
        await withTimeout(POST_TIMEOUT_MS, link.signal, (signal) => post(link.address.audit(), body, signal));
      },
    },
  };
}

async function post(url: string, body: string, signal: AbortSignal): Promise<void> {
  const connection = await dialServer(url, signal);
  const { host, pathname, search } = new URL(url);
  const headers = { host, 'content-type': 'application/json' };
  const posting = request({
    method: 'POST',
    path: pathname + search,
    headers,
    createConnection: () => connection,
    signal,
  });
  const [response] = (await once(posting.on('error', () => {}).end(body), 'response')) as [IncomingMessage];
  response.destroy();
  if (!isSuccess(response)) throw new UserError(`the platform answered the audit with HTTP ${response.statusCode}`);
}
