import { setMaxListeners } from 'node:events';
import { errorMessage } from '../../errors/errors.js';
import { createIfAbsent } from '../../kube/apply.js';
import { list, listAndWatch } from '../../kube/watch.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep } from '../../time/timers.js';
import { installDefinitions } from '../crds.js';
import {
  type ClusterRegistration,
  FLEET_RESOURCES,
  fleetPath,
  getRegistrationNamespace,
  type Stored,
} from '../fleet.js';
import { readServerClock } from '../server-clock.js';
import { getExpiry, listTokens } from '../tokens.js';
import { answerRegistration } from './admit.js';
import type { Context, RegistrarOptions } from './context.js';
import { issueToken } from './issue-token.js';
import { restrictNodes } from './node-restriction.js';
import { remove, sweep } from './sweep.js';

/** A registration, and the Secret that answers it, are kept this long. */
const ANSWER_LASTS_MS = 40 * 60_000;
const PASS_EVERY_MS = 60_000;
/** While a registration waits on another machine's lease. */
const RECHECK_MS = 2000;
const BACKOFF = { initialMs: 200, maxMs: 30_000, jitter: 0.25 };

/**
 * The control plane's half of joining. It keeps nothing in memory: a change only prompts a pass, and each pass reads
 * afresh. Fails if it cannot set itself up; after that it works through outages until `signal` aborts.
 */
export async function runRegistrar(options: RegistrarOptions, signal: AbortSignal): Promise<void> {
  const { client, log } = options;
  const namespace = getRegistrationNamespace(options.systemNamespace);
  const settings = { ...options, registrationNamespace: namespace, signal };
  setMaxListeners(0, signal); // Every watch and call under way listens to it.
  await installDefinitions(client, signal);
  await createIfAbsent(client, { apiVersion: 'v1', kind: 'Namespace', metadata: { name: namespace } }, { signal });
  if (options.unrestrictedNodes)
    log.warn('joined nodes are not restricted: each can set any label and taint of its Node');
  else await restrictNodes(client, namespace, signal);
  log.info(`the registrar is ready; machines will reach the API server at ${options.apiServerUrl}`);

  let prompted = new AbortController();
  const prompt = (): void => prompted.abort();
  signal.addEventListener('abort', prompt, { once: true });
  const watches = FLEET_RESOURCES.map((resource) => {
    // A Cluster changes with every check-in, and only its deletion matters.
    const put = resource === 'clusters' ? (): void => {} : prompt;
    return listAndWatch(client, fleetPath(resource), { replace: prompt, put, drop: prompt }, { signal });
  });

  for (let failures = 0; !signal.aborted; ) {
    prompted = new AbortController();
    const { faults, dueInMs } = await reconcile(settings).catch((error) => ({
      faults: [errorMessage(error)],
      dueInMs: Number.POSITIVE_INFINITY,
    }));
    if (signal.aborted) break;
    for (const fault of faults) log.warn(fault);
    failures = faults.length > 0 ? failures + 1 : 0;
    await sleep(Math.min(dueInMs, failures > 0 ? delayAfter(failures, BACKOFF) : PASS_EVERY_MS), prompted.signal);
  }
  await Promise.all(watches);
}

/** Tokens end before anything is granted. One object's fault holds up no other. `dueInMs` is when the next pass must run. */
async function reconcile(settings: Omit<Context, 'now'>): Promise<{ faults: string[]; dueInMs: number }> {
  const { client, signal, log } = settings;
  const faults: string[] = [];
  const recordFault = ({ kind, metadata }: Stored, work: Promise<void>): Promise<unknown> =>
    work.catch((error) => faults.push(`${kind} ${metadata.namespace}/${metadata.name}: ${errorMessage(error)}`));
  const registrations = async (): Promise<ClusterRegistration[]> =>
    (await list<ClusterRegistration>(client, fleetPath('clusterregistrations'), { signal })).items;

  // Only those that were there before the tokens were checked are answered in this pass.
  const earlier = new Set((await registrations()).map(({ metadata }) => metadata.uid));
  const all = await listTokens(client, undefined, signal);
  const context: Context = { ...settings, now: await readServerClock(client, signal) };
  const now = context.now();
  const tokens = all.filter((token) => getExpiry(token) > now && !token.metadata.deletionTimestamp);
  for (const token of all.filter((each) => getExpiry(each) <= now)) {
    await remove(context, token);
    log.info(`the token ${token.metadata.namespace}/${token.metadata.name} has expired (ttl ${token.spec?.ttl})`);
  }
  await sweep(context);

  for (const token of tokens) await recordFault(token, issueToken(context, token));
  let dueAt = Math.min(...tokens.map(getExpiry));
  const answer = async (registration: ClusterRegistration): Promise<void> => {
    if (!(await answerRegistration(context, registration))) dueAt = Math.min(dueAt, context.now() + RECHECK_MS);
  };
  for (const registration of await registrations()) {
    const { metadata, status } = registration;
    if (now - Date.parse(metadata.creationTimestamp) > ANSWER_LASTS_MS)
      await recordFault(registration, remove(context, registration));
    else if (status?.granted === undefined && earlier.has(metadata.uid))
      await recordFault(registration, answer(registration));
  }
  return { faults, dueInMs: dueAt - context.now() };
}
