import { chmodSync, mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Pod } from '../../kube/types.js';
import type { Authority } from '../../pki/authority.js';
import type { ContainerDraft, ForwardedDraft, Plugin } from '../../pod-api/plugin.js';
import type { PodObjects } from '../../pod-api/source.js';
import type { KeyPair, KeyPool } from '../key-pool.js';
import { LABEL } from '../names.js';
import { addMissingVariables, overrideVariables } from './variables.js';

export interface CertIssuanceOptions {
  authority: Authority;
  keys: Pick<KeyPool, 'take'>;
  /** Unless given, a year for a pod that ends; ten for one that does not, since nothing renews them while it runs. */
  validityDays?: number;
}

interface Issued {
  files: Map<string, string>;
  variables: Map<string, string>;
}

/** From the working folder. */
const FOLDER = 'kuscia/certs';

/**
 * Gives each container of a pod that talks to peers a key of its own, with certificates from the domain's CA. It keeps
 * that key for the pod's life, so that a start which is tried again and again does not use up the spare keys.
 */
export function certIssuance(options: CertIssuanceOptions): Plugin {
  // A pod is known by its view of the objects, which lasts as long as it does.
  const keysByPod = new WeakMap<PodObjects, Map<string, KeyPair>>();
  const ensureKey = async (objects: PodObjects, container: string): Promise<KeyPair> => {
    const held = keysByPod.get(objects) ?? new Map<string, KeyPair>();
    keysByPod.set(objects, held);
    const key = held.get(container) ?? (await options.keys.take());
    held.set(container, key);
    return key;
  };
  return {
    name: 'cert-issuance',
    async amendContainer(draft, { pod, objects }) {
      if (listRoles(pod).length === 0) return;
      mountFiles(draft, pod, issue(pod, draft.podIPs, await ensureKey(objects, draft.container.name), options));
    },
    async amendForwardedPod(draft, { pod, objects }) {
      if (listRoles(pod).length === 0) return;
      // Its address is not known until the other cluster has placed it.
      mountSecret(draft, issue(pod, ['0.0.0.0'], await ensureKey(objects, ''), options));
    },
  };
}

function listRoles(pod: Pod): ('server' | 'client')[] {
  return (['server', 'client'] as const).filter((role) => pod.metadata.labels?.[LABEL[role]] === 'true');
}

function issue(
  pod: Pod,
  podIPs: string[],
  { privatePem, publicKey }: KeyPair,
  { authority, validityDays }: CertIssuanceOptions,
): Issued {
  const { name, namespace } = pod.metadata;
  const validDays = validityDays ?? (pod.spec.restartPolicy === 'Always' ? 3650 : 365);
  const subjects = {
    server: {
      commonName: podIPs[0] ?? name,
      dnsNames: ['*.svc', `*.${namespace}.svc`],
      addresses: [...new Set([...podIPs, '127.0.0.1'])],
    },
    client: { commonName: name, unit: 'external' },
  };
  const issued: Issued = { files: new Map(), variables: new Map() };
  const add = (variable: string, file: string, content: string): void => {
    issued.files.set(file, content);
    issued.variables.set(variable, `${FOLDER}/${file}`);
  };
  for (const usage of listRoles(pod)) {
    const role = usage.toUpperCase();
    add(`${role}_CERT_FILE`, `${usage}.crt`, authority.issue({ ...subjects[usage], usage, publicKey, validDays }));
    add(`${role}_PRIVATE_KEY_FILE`, `${usage}.key`, privatePem);
  }
  add('TRUSTED_CA_FILE', 'ca.crt', authority.pem);
  return issued;
}

function mountFiles(draft: ContainerDraft, pod: Pod, { files, variables }: Issued): void {
  const { container, image, mounts } = draft;
  // The folder keeps the machine's other users out, so the files can be open to whichever user the container has.
  const folder = join(draft.scratchFolder(), 'certs');
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  const user = container.securityContext?.runAsUser ?? pod.spec.securityContext?.runAsUser ?? image.config.User;
  const mode = /^(?:0|root)?(?::|$)/.test(String(user ?? '')) ? 0o600 : 0o644;
  // Kuscia uses only the spec's working folder. With none, the variables lead from the image's.
  const workingDirs = [container.workingDir ?? '', container.workingDir || (image.config.WorkingDir ?? '')];
  const targets = new Set(workingDirs.map((workingDir) => join('/', workingDir, FOLDER)));
  for (const [file, content] of files) {
    const hostPath = join(folder, file);
    writeFileSync(hostPath, content, { mode });
    chmodSync(hostPath, mode);
    for (const target of targets) {
      const containerPath = join(target, file);
      const isFree = mounts.every((mount) => mount.containerPath !== containerPath);
      if (isFree) mounts.push({ hostPath, containerPath, readOnly: true });
    }
  }
  addMissingVariables(draft, variables);
}

function mountSecret({ pod: { spec }, secrets }: ForwardedDraft, { files, variables }: Issued): void {
  let name = 'certs';
  while (secrets.has(name) || spec.volumes?.some((volume) => volume.name === name)) name = `issued-${name}`;
  const data = Object.fromEntries(Array.from(files, ([file, pem]) => [file, Buffer.from(pem).toString('base64')]));
  secrets.set(name, { metadata: { name }, data });
  spec.volumes = [...(spec.volumes ?? []), { name, secret: { secretName: name } }];
  for (const container of spec.containers) {
    const mountPath = join('/', container.workingDir ?? '', FOLDER);
    container.volumeMounts = [...(container.volumeMounts ?? []), { name, mountPath, readOnly: true }];
    overrideVariables(container, variables);
  }
}
