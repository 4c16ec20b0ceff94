import * as v from 'valibot';
import { errorMessage, UserError } from '../../../errors/errors.js';
import { RouteAgent } from '../../../net/http.js';
import { withTimeout } from '../../../time/timers.js';
import { audit } from '../../audit/audit.js';
import type { AuditPolicy } from '../../audit/policy.js';
import { readCluster } from '../../audit/sources.js';
import { stringifyExact } from '../../exact-json.js';
import { Id, OptionalText } from '../../helm/request.js';
import { getCluster, type Link } from '../context.js';
import { getPlatformRoute } from '../dial.js';
import type { Handlers } from '../dispatcher.js';

const ScanRequest = v.object({ recordId: Id, namespace: OptionalText });
const POST_TIMEOUT_MS = 60_000;

export function auditCommands(link: Link, policy: AuditPolicy): Handlers {
  return {
    polaris_scan_cluster: {
      permission: 'audit',
      async run(call): Promise<void> {
        const { deployer, restricted } = getCluster(link);
        if (restricted) return link.log.warn('the platform asked for an audit, which restricted mode leaves out');
        const { recordId, namespace } = call.read(ScanRequest);
        const polarisResult = audit(await readCluster(deployer, namespace || undefined), policy);
        const body = stringifyExact({ recordId, polarisResult });
        await withTimeout(POST_TIMEOUT_MS, link.signal, (signal) => sendReport(link.address.audit(), body, signal));
      },
    },
  };
}

async function sendReport(url: string, body: string, signal: AbortSignal): Promise<void> {
  const platform = new RouteAgent(getPlatformRoute(url));
  try {
    await platform.post('application/json', body, signal);
  } catch (error) {
    throw new UserError(`cannot send the audit to the platform: ${errorMessage(error)}`);
  } finally {
    platform.destroy();
  }
}
