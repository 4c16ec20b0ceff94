// The objects of which controllers make pods.
import * as v from 'valibot';
import { claimSpec } from './claims.js';
import { metadata, podSpec, withSpec } from './objects.js';
import {
  anyMapping,
  choice,
  count,
  dnsLabel,
  each,
  fields,
  flag,
  integer,
  labelSelector,
  labels,
  listOf,
  matching,
  oneOf,
  qualifiedName,
  text,
  withDefault,
} from './values.js';

/** Far more than a machine runs. */
const MAX_REPLICAS = 1000;

const template = fields({ spec: podSpec }, { metadata });
const replicas = withDefault(integer(0, MAX_REPLICAS, ' on one machine'), 1);
const percentage = matching(/^\d{1,9}%$/, 'must be a number without quotes, or a percentage such as 25%');
const amount = v.lazy((input) => (typeof input === 'string' ? percentage : count));
const surge = fields({}, each(['maxSurge', 'maxUnavailable'], amount));
const selected = { template, selector: labelSelector };
const history = each(['minReadySeconds', 'revisionHistoryLimit'], count);

export const deployment = withSpec(
  fields(
    { ...selected, replicas },
    {
      ...history,
      paused: flag,
      progressDeadlineSeconds: count,
      strategy: fields({}, { type: oneOf('RollingUpdate', 'Recreate'), rollingUpdate: surge }),
    },
  ),
);

export const replicaSet = withSpec(fields({ ...selected, replicas }, { minReadySeconds: count }));

export const replicationController = withSpec(
  fields({ template, replicas }, { selector: labels, minReadySeconds: count }),
);

const updateType = oneOf('RollingUpdate', 'OnDelete');

export const daemonSet = withSpec(
  fields(selected, { ...history, updateStrategy: fields({}, { type: updateType, rollingUpdate: surge }) }),
);

export const statefulSet = withSpec(
  fields(
    { ...selected, replicas },
    {
      ...history,
      serviceName: dnsLabel,
      podManagementPolicy: oneOf('OrderedReady', 'Parallel'),
      ordinals: fields({}, { start: count }),
      updateStrategy: fields(
        {},
        { type: updateType, rollingUpdate: fields({}, { partition: count, maxUnavailable: amount }) },
      ),
      volumeClaimTemplates: listOf(
        fields({ metadata, spec: claimSpec }, { apiVersion: text, kind: text, status: anyMapping }),
      ),
      persistentVolumeClaimRetentionPolicy: fields({}, each(['whenDeleted', 'whenScaled'], oneOf('Retain', 'Delete'))),
    },
  ),
);

const failureRule = choice(
  {
    onExitCodes: fields({ operator: oneOf('In', 'NotIn'), values: listOf(count) }, { containerName: dnsLabel }),
    onPodConditions: listOf(fields({ type: qualifiedName, status: withDefault(text, 'True') }, {})),
  },
  { action: oneOf('FailJob', 'FailIndex', 'Ignore', 'Count') },
);

const successRule = v.pipe(
  fields(
    {},
    {
      succeededIndexes: matching(/^\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*$/, 'must be indexes such as "1,3-5"'),
      succeededCount: integer(1, 2 ** 31 - 1),
    },
  ),
  v.check((rule) => Object.keys(rule).length > 0, 'must have succeededIndexes or succeededCount'),
);

const jobSpec = v.pipe(
  fields(
    { template, completionMode: withDefault(oneOf('NonIndexed', 'Indexed'), 'NonIndexed') },
    {
      ...each(['completions', 'parallelism', 'backoffLimit', 'backoffLimitPerIndex', 'maxFailedIndexes'], count),
      ...each(['activeDeadlineSeconds', 'ttlSecondsAfterFinished'], count),
      ...each(['suspend', 'manualSelector'], flag),
      selector: labelSelector,
      managedBy: text,
      podReplacementPolicy: oneOf('TerminatingOrFailed', 'Failed'),
      podFailurePolicy: fields({ rules: listOf(failureRule) }, {}),
      successPolicy: fields({ rules: listOf(successRule) }, {}),
    },
  ),
  v.transform((spec) => ({
    ...(spec.parallelism === undefined && { completions: 1 }),
    parallelism: 1,
    backoffLimit: spec.backoffLimitPerIndex === undefined ? 6 : 2 ** 31 - 1,
    ...spec,
  })),
);

export const job = withSpec(jobSpec);

export const cronJob = withSpec(
  fields(
    {
      schedule: text,
      jobTemplate: fields({ spec: jobSpec }, { metadata }),
      concurrencyPolicy: withDefault(oneOf('Allow', 'Forbid', 'Replace'), 'Allow'),
      successfulJobsHistoryLimit: withDefault(count, 3),
      failedJobsHistoryLimit: withDefault(count, 1),
    },
    { timeZone: text, startingDeadlineSeconds: count, suspend: flag },
  ),
);
