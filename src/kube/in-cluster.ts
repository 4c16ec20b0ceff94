import { join } from 'node:path';
import { hostAndPort } from '../net/address.js';
import { bearer, createRotatingCredentials, readCredentialFile } from './credentials.js';
import type { Endpoint } from './endpoint.js';

export const SERVICE_ACCOUNT_FOLDER = '/var/run/secrets/kubernetes.io/serviceaccount';

/** The cluster that this process runs in, as its pod's service account; undefined outside a pod. */
export function loadInClusterEndpoint(env = process.env, folder = SERVICE_ACCOUNT_FOLDER): Endpoint | undefined {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port } = env;
  if (!host || !port) return undefined;
  const read = (name: string): string =>
    readCredentialFile(join(folder, name), `the ${name} of this pod's service account`);
  return {
    server: `https://${hostAndPort(host, Number(port))}`,
    credentials: createRotatingCredentials(() => ({ authorization: bearer(read('token')) })),
    ca: read('ca.crt'),
    namespace: read('namespace').trim(),
  };
}
