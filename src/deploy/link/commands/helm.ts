import * as v from 'valibot';
import { UserError } from '../../../errors/errors.js';
import { ChartLogin, Name, OptionalText, type ReleaseName, ReleaseRequest } from '../../helm/request.js';
import { disclosed, getCluster, type Link } from '../context.js';
import { type CommandContext, type Handler, type Handlers, requireNamespace } from '../dispatcher.js';
import {
  deployAndReport,
  deployFailure,
  type ReleaseReport,
  reportRelease,
  uninstallResult,
} from '../release-reports.js';
import type { JobLogs } from '../reports/job-logs.js';

const NameRequest = v.object({ releaseName: Name, namespace: OptionalText });
const RollbackRequest = v.object({ version: v.nullish(v.pipe(v.number(), v.integer(), v.minValue(0)), 0) });
const JobRequest = v.object({ jobName: Name, namespace: OptionalText });

export function helmCommands(link: Link, jobLogs: JobLogs): Handlers {
  const deploying = (how: Omit<ReleaseReport, 'key'>, read = requestIn): Handler => ({
    permission: 'helm',
    run: (call) => deployAndReport(link, read(call), { ...how, key: call.key }),
    failure: ({ key, fields }) => deployFailure(key, fields.commit, how.mode),
  });
  const scaling = (running: boolean): Handler => ({
    permission: 'helm',
    async run(call): Promise<void> {
      const name = nameIn(call);
      await getCluster(link).releases.setRunning(name, running);
      call.reply({ releaseName: name.releaseName });
    },
  });
  const set = link.cluster?.restricted ? 'rbac.create=false' : undefined;
  const selfUpgrade = deploying({ mode: 'upgrade', verb: 'upgrade', withHooks: false, set }, (call) => ({
    ...call.read(ReleaseRequest),
    namespace: getCluster(link).namespace,
    reUseValues: true,
  }));
  const refuseIfRestricted = (): void => {
    if (getCluster(link).restricted) throw new UserError('cert-manager is not managed in restricted mode');
  };

  return {
    helm_install_job_info: deploying({ mode: 'install', verb: 'install', withHooks: true }),
    helm_install_resource_info: deploying({ mode: 'install', verb: 'install', withHooks: false }),
    helm_upgrade_job_info: deploying({ mode: 'upgrade', verb: 'upgrade', withHooks: true }),
    helm_upgrade_resource_info: deploying({ mode: 'upgrade', verb: 'upgrade', withHooks: false }),
    helm_cross_upgrade_job_info: deploying({ mode: 'replace', verb: 'install', withHooks: true }),
    agent_upgrade: selfUpgrade,
    helm_release_upgrade: selfUpgrade,
    helm_release_stop: scaling(false),
    helm_release_start: scaling(true),
    helm_release_rollback: {
      permission: 'helm',
      async run(call): Promise<void> {
        const release = await getCluster(link).releases.rollback(nameIn(call), call.read(RollbackRequest).version);
        await reportRelease(link, call, release);
      },
    },
    helm_release_delete: {
      permission: 'helm',
      async run(call): Promise<void> {
        const name = nameIn(call);
        const said = await getCluster(link).releases.uninstall(name);
        if (said === undefined) throw new UserError(`release ${name.releaseName} not found in ${name.namespace}`);
        call.reply(uninstallResult(name, said));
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
      run: async (call) => call.reply(disclosed(link, await getCluster(link).logins.add(call.read(ChartLogin)))),
    },
    cert_manager_install: deploying({ mode: 'upgrade', verb: 'install', withHooks: false }, (call) => {
      refuseIfRestricted();
      return requestIn(call);
    }),
    cert_manager_uninstall: {
      permission: 'helm',
      async run(call): Promise<void> {
        refuseIfRestricted();
        const name = nameIn(call);
        await getCluster(link).releases.uninstall(name);
        call.reply({ status: 'deleted', ...name }, 'cert_manager_status');
      },
    },
  };
}

function requestIn(call: CommandContext): ReleaseRequest {
  const request = call.read(ReleaseRequest);
  return { ...request, namespace: requireNamespace(call, request.namespace) };
}

function nameIn(call: CommandContext): ReleaseName {
  const { releaseName, namespace } = call.read(NameRequest);
  return { releaseName, namespace: requireNamespace(call, namespace) };
}
