import { readFileSync } from 'node:fs';
import { hostname } from 'node:os';
import { errorMessage, hasCode, UsageError } from '../../errors/errors.js';
import { publishFile, readIfPresent } from '../../host/files.js';
import { readMachineIdentity } from '../../host/machine.js';
import type { KubeObject } from '../../kube/types.js';
import { parseYamlApart } from '../../kube/yaml-apart.js';
import { AGENT, BOOTSTRAP_SECRET } from '../fleet.js';
import type { CredentialStore } from './credential-store.js';
import { type Invitation, readInvitation } from './invitation.js';
import { fromKubeconfig, type Membership, toKubeconfig } from './membership.js';

/** A bare machine. The manifest is the operator's file and may serve other machines, so it is only ever read. */
export function createFileStore(credentialFile: string, manifestFile: string | undefined): CredentialStore {
  let unread = manifestFile;
  let invitation: Promise<Invitation | undefined> | undefined;
  return {
    place: credentialFile,
    howToRejoin: 'make a manifest with a new token, and restart the agent with --join FILE',
    async load(): Promise<Membership | undefined> {
      const text = readIfPresent(credentialFile);
      return text === undefined ? undefined : fromKubeconfig(text, credentialFile);
    },
    async save(membership): Promise<void> {
      publishFile(credentialFile, toKubeconfig(membership), { mode: 0o600, durable: true });
    },
    async invitation(): Promise<Invitation | undefined> {
      // It may be a pipe, which can be read only once.
      if (unread) invitation = readManifest(unread);
      unread = undefined;
      return invitation;
    },
    async forgetInvitation(): Promise<void> {
      unread = undefined;
      invitation = undefined;
    },
    clientId: async (nodeName) => `${readMachineIdentity().machineID || hostname()}-${nodeName}`,
    disconnect(): void {},
  };
}

async function readManifest(path: string): Promise<Invitation | undefined> {
  let content: Buffer;
  try {
    content = readFileSync(path);
  } catch (error) {
    if (hasCode(error, 'ENOENT')) return undefined;
    throw new UsageError(`cannot read the manifest ${path}: ${errorMessage(error)}`, { cause: error });
  }
  const documents = (await parseYamlApart(content, path)) as (KubeObject & { items?: KubeObject[] })[];
  const objects = documents.flatMap((document) => document?.items ?? [document]);
  const find = (kind: string, name: string): KubeObject | undefined =>
    objects.find((object) => object?.kind === kind && object.metadata?.name === name);
  return readInvitation(find('Secret', BOOTSTRAP_SECRET), find('ConfigMap', AGENT), path);
}
