import type { Command } from 'commander';
import type { Config } from '../config/config.js';
import { UserError } from '../errors/errors.js';
import { readCheckpointedViews } from '../explain/stored.js';
import { createLayout } from '../host/layout.js';
import { hasFinished } from '../pod-api/pod.js';
import type { PodView } from '../pod-api/runner.js';
import { AgentNotRunning, ControlClient } from '../server/control/client.js';
import { ClaimStore, type StoredClaim } from '../sources/manifests/claims.js';
import { loadCommandConfig, withExamples } from './command.js';
import { print, printData, table, withJson } from './output.js';

export function define(command: Command): void {
  const list = command
    .command('ls', { isDefault: true })
    .alias('list')
    .description('list the claims and their folders');
  withExamples(withJson(list), 'agent claims ls').action(async () => {
    const claims = openStore(await loadCommandConfig(list)).list();
    const rows = claims.map((it) => [it.namespace, it.name, 'path' in it ? it.path : `PersistentVolume ${it.volume}`]);
    printData(list, claims, () => (rows.length > 0 ? table([['NAMESPACE', 'NAME', 'DATA'], ...rows]) : 'No claims.'));
  });

  const remove = command
    .command('rm')
    .alias('delete')
    .description('delete claims with their data')
    .argument('<claims...>', 'each NAME, or NAMESPACE/NAME');
  withExamples(remove, 'agent claims rm data').action(async (names: string[]) => {
    const config = await loadCommandConfig(remove);
    const store = openStore(config);
    const views = await listPods(config);
    for (const claim of names.flatMap((name) => selectUnused(name, store.list(), views))) {
      await store.remove(claim);
      print(`${claim.namespace}/${claim.name} deleted`);
    }
  });
  withExamples(command, 'agent claims', 'agent claims rm default/data');
}

function openStore({ rootDir }: Config): ClaimStore {
  return new ClaimStore(createLayout(rootDir).claims);
}

/** Pods go on running while no agent does. */
function listPods({ rootDir }: Config): Promise<PodView[]> {
  return new ControlClient(rootDir).json<PodView[]>('/pods').catch((error: unknown) => {
    if (!(error instanceof AgentNotRunning)) throw error;
    return readCheckpointedViews(createLayout(rootDir));
  });
}

function selectUnused(given: string, claims: StoredClaim[], views: PodView[]): StoredClaim[] {
  const found = claims.filter(({ namespace, name }) => given === name || given === `${namespace}/${name}`);
  const [claim] = found;
  if (!claim) throw new UserError(`there is no claim ${given}; "agent claims" lists them`);
  if (found.some(({ namespace }) => namespace !== claim.namespace)) {
    throw new UserError(`several namespaces have a claim ${given}; write NAMESPACE/${given}`);
  }
  const user = views.find(
    ({ pod: { metadata, spec }, status }) =>
      !hasFinished(status) &&
      metadata.namespace === claim.namespace &&
      spec.volumes?.some(({ persistentVolumeClaim }) => persistentVolumeClaim?.claimName === claim.name),
  );
  if (user) throw new UserError(`claim ${given} is in use by pod ${user.pod.metadata.name}; stop or remove that first`);
  return found;
}
