import * as v from 'valibot';
import { UserError } from '../../../errors/errors.js';
import { ChartLogin, Name, OptionalText, type ReleaseName, ReleaseRequest } from '../../helm/request.js';
import { getCluster, type Link, redactForPlatform } from '../context.js';
import { type CommandContext, type Handler, type Handlers, requireNamespace } from '../dispatcher.js';
import { requirePermission } from '../permissions.js';
import {
  buildDeployFailure,
  buildUninstallResult,
  deployAndReport,
  type ReleaseReport,
  reportRelease,
} from '../release-reports.js';
import type { JobLogs } from '../reports/job-logs.js';

const NameRequest = v.object({ releaseName: Name, namespace: OptionalText });
const RollbackRequest = v.object({ version: v.nullish(v.pipe(v.number(), v.integer(), v.minValue(0)), 0) });
const VersionRequest = v.object({ chartVersion: v.pipe(v.string(), v.regex(/^[\w.+-]{1,64}$/, 'must be a version')) });
const JobRequest = v.object({ jobName: Name, namespace: OptionalText });

const CHOERODON_AGENT_CHART = 'choerodon-cluster-agent';

export function helmCommands(link: Link, jobLogs: JobLogs): Handlers {
  const deploying = (how: Omit<ReleaseReport, 'key'>): Handler => ({
    permission: 'helm',
    run: (call) => deployAndReport(link, parseReleaseRequest(call), { ...how, key: call.key }),
    failure: ({ key, fields }) => buildDeployFailure(key, fields.commit),
  });
  const scaling = (running: boolean): Handler => ({
    permission: 'helm',
    async run(call): Promise<void> {
      const name = parseReleaseName(call);
      await getCluster(link).releases.setRunning(name, running);
      call.reply({ releaseName: name.releaseName });
    },
  });
  return {
    helm_install_job_info: deploying({ mode: 'install', verb: 'install', withHooks: true }),
    helm_install_resource_info: deploying({ mode: 'install', verb: 'install', withHooks: false }),
    helm_upgrade_job_info: deploying({ mode: 'upgrade', verb: 'upgrade', withHooks: true }),
    helm_upgrade_resource_info: deploying({ mode: 'upgrade', verb: 'upgrade', withHooks: false }),
    helm_cross_upgrade_job_info: deploying({ mode: 'replace', verb: 'install', withHooks: true }),
    helm_release_stop: scaling(false),
    helm_release_start: scaling(true),
    helm_release_rollback: {
      permission: 'helm',
      async run(call): Promise<void> {
        const release = await getCluster(link).releases.rollback(
          parseReleaseName(call),
          call.read(RollbackRequest).version,
        );
        await reportRelease(link, call, release);
      },
    },
    helm_release_delete: {
      permission: 'helm',
      async run(call): Promise<void> {
        const name = parseReleaseName(call);
        const said = await getCluster(link).releases.uninstall(name);
        if (said === undefined) throw new UserError(`release ${name.releaseName} not found in ${name.namespace}`);
        call.reply(buildUninstallResult(name, said));
      },
    },
    delete_helm_hook_job: {
      permission: 'helm',
      run(call): Promise<void> {
        const { jobName, namespace } = call.read(JobRequest);
        return jobLogs.abandon(requireNamespace(call, namespace), jobName);
      },
    },
    chart_museum_authentication: {
      permission: 'helm',
      run: async (call) =>
        call.reply(redactForPlatform(link, await getCluster(link).logins.add(call.read(ChartLogin)))),
    },
  };
}

/**
 * The platform initialises only an agent of the version that it expects. It tells any other to upgrade itself to that
 * version of Choerodon's own agent. Skiff installs nothing then, and dials again with that version.
 */
export function upgradeCommands(link: Link, redial: () => void): Handlers {
  const handler: Handler = {
    permission: undefined,
    async run(call): Promise<void> {
      if (call.fields.chartName === CHOERODON_AGENT_CHART) {
        const { chartVersion } = call.read(VersionRequest);
        if (!link.address.useVersion(chartVersion))
          throw new UserError(`the agent already reports the version ${chartVersion}`);
        link.log.info(`the platform expects the agent version ${chartVersion}; reconnecting with that version`);
        return redial();
      }
      requirePermission(link.allowed, 'helm');
      const { namespace, restricted } = getCluster(link);
      const request = { ...call.read(ReleaseRequest), namespace, reUseValues: true };
      const set = restricted ? 'rbac.create=false' : undefined;
      await deployAndReport(link, request, { key: call.key, mode: 'upgrade', verb: 'upgrade', withHooks: false, set });
    },
    failure: ({ key, fields }) => buildDeployFailure(key, fields.commit),
  };
  return { agent_upgrade: handler, helm_release_upgrade: handler };
}

export function parseReleaseRequest(call: CommandContext): ReleaseRequest {
  const request = call.read(ReleaseRequest);
  return { ...request, namespace: requireNamespace(call, request.namespace) };
}

export function parseReleaseName(call: CommandContext): ReleaseName {
  const { releaseName, namespace } = call.read(NameRequest);
  return { releaseName, namespace: requireNamespace(call, namespace) };
}
