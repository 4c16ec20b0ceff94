// The files that each source of a projected volume gives.

import type { IDownwardAPIVolumeFile, IKeyToPath, IVolumeProjection } from 'kubernetes-models/v1';
import { withCause } from '../../errors/causes.js';
import type { ConfigMap, Pod, Secret } from '../../kube/types.js';
import { fieldValue, type PodFacts, resourceValue } from '../../pod-api/downward.js';
import { allContainers } from '../../pod-api/pod.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { ProjectedFile } from './atomic-writer.js';

const TOKEN_LIFE_SECONDS = 3600;
const LONGEST_USE_MS = 24 * 3600_000;
/** A token is renewed after this share of its life. */
const RENEWAL_SHARE = 0.8;
const SHORTEST_USE_MS = 10_000;

/** What a source holds now. While `version` is the same value, so are the files, and nobody need ask for them. */
export interface Projection {
  version: unknown;
  files(): ProjectedFile[];
  renewAt?: number;
}

export type ReadProjection = (facts: PodFacts) => Promise<Projection>;

interface ObjectSelection {
  name?: string;
  items?: IKeyToPath[];
  optional?: boolean;
}

const MISSING_KEY = {
  configmap: 'configmap references non-existent config key',
  secret: 'references non-existent secret key',
};

export function createProjectionReader(
  source: IVolumeProjection,
  defaultMode: number,
  objects: PodObjects,
): ReadProjection {
  const { configMap, secret, serviceAccountToken, downwardAPI } = source;
  if (configMap) {
    return async () =>
      projectObject('configmap', await objects.configMap(configMap.name ?? ''), configMap, defaultMode);
  }
  if (secret) return async () => projectObject('secret', await objects.secret(secret.name ?? ''), secret, defaultMode);
  if (serviceAccountToken) {
    const currentToken = createTokenCache(serviceAccountToken, objects);
    return async ({ pod }) => {
      const { token, renewAt } = await currentToken();
      return { version: token, renewAt, files: () => [tokenFile(serviceAccountToken.path, token, defaultMode, pod)] };
    };
  }
  return async (facts) => projectFacts(downwardAPI?.items ?? [], facts, defaultMode);
}

function projectObject(
  kind: 'configmap' | 'secret',
  object: ConfigMap | Secret | undefined,
  { name, items, optional }: ObjectSelection,
  defaultMode: number,
): Projection {
  const what = `${kind} "${name}"`;
  if (!object && !optional) throw withCause(new Error(`${what} not found`), 'missing-object', what);
  const files = (): ProjectedFile[] => {
    const contents = decodeContents(kind, object);
    const wanted: IKeyToPath[] = items?.length ? items : [...contents.keys()].map((key) => ({ key, path: key }));
    return wanted.flatMap(({ key, path, mode = defaultMode }) => {
      const content = contents.get(key);
      if (content) return [{ path, content, mode }];
      if (optional) return [];
      throw withCause(new Error(`${MISSING_KEY[kind]}: ${key}`), 'missing-key', what, key);
    });
  };
  return { version: object, files };
}

function decodeContents(
  kind: 'configmap' | 'secret',
  object: Pick<ConfigMap, 'data' | 'binaryData'> = {},
): Map<string, Buffer> {
  const decode = (data: Record<string, string> | undefined, encoding: BufferEncoding): [string, Buffer][] =>
    Object.entries(data ?? {}).map(([key, text]) => [key, Buffer.from(text, encoding)]);
  return new Map([
    ...decode(object.data, kind === 'secret' ? 'base64' : 'utf8'),
    ...decode(object.binaryData, 'base64'),
  ]);
}

function projectFacts(items: IDownwardAPIVolumeFile[], facts: PodFacts, defaultMode: number): Projection {
  const values = items.map(({ fieldRef, resourceFieldRef }) =>
    resourceFieldRef ? resourceValue(resourceFieldRef, facts) : fieldValue(fieldRef?.fieldPath ?? '', facts),
  );
  return {
    version: values.join('\0'),
    files: () =>
      items.map(({ path, mode = defaultMode }, index) => ({ path, mode, content: Buffer.from(values[index] ?? '') })),
  };
}

/** Where the pod says who will read its token, nobody else may. */
function tokenFile(path: string, token: string, defaultMode: number, { spec }: Pod): ProjectedFile {
  const { runAsUser, fsGroup } = spec.securityContext ?? {};
  const users = new Set(allContainers(spec).map((container) => container.securityContext?.runAsUser ?? runAsUser));
  const [owner] = users.size === 1 ? users : [];
  return { path, content: Buffer.from(token), owner, mode: (owner ?? fsGroup) === undefined ? defaultMode : 0o600 };
}

interface HeldToken {
  token: string;
  renewAt: number;
}

/** Makes a function that gives a service account token, and asks for a new one only when that is due. */
function createTokenCache(
  { audience, expirationSeconds = TOKEN_LIFE_SECONDS }: { audience?: string; expirationSeconds?: number },
  objects: Pick<PodObjects, 'token'>,
): () => Promise<HeldToken> {
  let held: HeldToken | undefined;
  return async () => {
    if (held && Date.now() < held.renewAt) return held;
    const { token, expiresAt } = await objects.token({ audience, expirationSeconds });
    // `expiresAt` is by the API server's clock, which may be far from this machine's.
    const life = Math.min(expiresAt - Date.now(), expirationSeconds * 1000);
    held = { token, renewAt: Date.now() + Math.min(Math.max(life * RENEWAL_SHARE, SHORTEST_USE_MS), LONGEST_USE_MS) };
    return held;
  };
}
