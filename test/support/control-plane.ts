import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { execa } from 'execa';
import { KubeClient } from '../../src/kube/client.js';
import type { Endpoint } from '../../src/kube/endpoint.js';
import { apiPath } from '../../src/kube/paths.js';
import { type Authority, createAuthority, type KeyPair } from './certificates.js';
import { temporaryFolder } from './folders.js';
import { freePort } from './ports.js';
import { type Program, startProgram } from './programs.js';

export interface ControlPlaneOptions {
  /** Also runs kube-controller-manager, with these controllers (`['*']` for all). */
  controllers?: string[];
  scheduler?: boolean;
  /** Gives pods their service account's token, as a real cluster does. The account must then exist. */
  serviceAccountAdmission?: boolean;
  apiServerArgs?: string[];
}

export interface User extends KeyPair {
  /** The path of a kubeconfig with the credentials inline. */
  kubeconfig: string;
  endpoint: Endpoint;
  client: KubeClient;
}

export interface ControlPlane {
  url: string;
  /** Signs the server's certificate, and every client's: the one that the API server shows to nodes too. */
  ca: Authority;
  admin: User;
  /** The administrator's client. */
  client: KubeClient;
  /** A user who has only the rights that the test grants. */
  user(name: string, groups?: string[]): User;
  /** A node's own identity, under the Node authorizer and NodeRestriction. */
  node(name: string): User;
  /** Creates a namespace, by default with a new name. */
  namespace(name?: string): Promise<string>;
  /** Runs kubectl as the administrator, and gives its standard output. */
  kubectl(args: string[], input?: string): Promise<string>;
  /** Kills the API server. Its data stays. */
  stop(): Promise<void>;
  start(): Promise<void>;
  close(): Promise<void>;
}

/** Starts a real etcd and kube-apiserver on loopback, with Node and RBAC authorization. Share one per test file. */
export async function startControlPlane(options: ControlPlaneOptions = {}): Promise<ControlPlane> {
  const folder = temporaryFolder();
  const [port, etcdPort, peerPort] = [await freePort(), await freePort(), await freePort()];
  const url = `https://127.0.0.1:${port}`;
  const etcdUrl = `http://127.0.0.1:${etcdPort}`;
  const programs = [
    startProgram('etcd', [
      `--data-dir=${folder}/etcd`,
      '--unsafe-no-fsync',
      `--listen-peer-urls=http://127.0.0.1:${peerPort}`,
      `--listen-client-urls=${etcdUrl}`,
      `--advertise-client-urls=${etcdUrl}`,
      '--heartbeat-interval=50',
      '--election-timeout=250',
    ]),
  ];

  const ca = createAuthority();
  const clients: KubeClient[] = [];
  const user = (name: string, groups?: string[]): User => {
    const created = createUser(url, ca, ca.issue(name, groups));
    clients.push(created.client);
    return created;
  };
  const admin = user('admin', ['system:masters']);
  const { client } = admin;

  let apiServer: Program | undefined;
  const plane: ControlPlane = {
    url,
    ca,
    admin,
    client,
    user,
    node: (name) => user(`system:node:${name}`, ['system:nodes']),
    async namespace(name = `test-${randomUUID().slice(0, 8)}`) {
      await client.create(apiPath('v1', 'namespaces'), { metadata: { name } });
      return name;
    },
    async kubectl(args, input = '') {
      const settings = [`--kubeconfig=${admin.kubeconfig}`, `--cache-dir=${folder}/kubectl`];
      return (await execa('kubectl', [...settings, ...args], { input })).stdout;
    },
    stop: async () => apiServer?.stop(),
    async start() {
      apiServer = startProgram('kube-apiserver', apiServerArgs(port, etcdUrl, ca, admin, options));
      await apiServer.waitUntil('to be ready', async () => {
        (await client.stream('/readyz')).resume();
        await client.get(apiPath('v1', 'namespaces', undefined, 'kube-node-lease'));
        return client.get(apiPath('v1', 'services', 'default', 'kubernetes'));
      });
    },
    async close() {
      for (const each of clients) each.close();
      await Promise.all([plane.stop(), ...programs.map((program) => program.stop())]);
    },
  };

  await plane.start().catch(async (error) => {
    await plane.close();
    throw error;
  });
  const common = [`--kubeconfig=${admin.kubeconfig}`, '--leader-elect=false', '--secure-port=0'];
  if (options.scheduler) programs.push(startProgram('kube-scheduler', common));
  if (options.controllers) {
    const keys = [`--root-ca-file=${ca.certFile}`, `--service-account-private-key-file=${ca.keyFile}`];
    const rest = [`--controllers=${options.controllers.join()}`, `--flex-volume-plugin-dir=${folder}/volume-plugins`];
    programs.push(startProgram('kube-controller-manager', [...common, ...keys, ...rest]));
  }
  return plane;
}

function apiServerArgs(port: number, etcd: string, ca: KeyPair, own: KeyPair, options: ControlPlaneOptions): string[] {
  return [
    `--etcd-servers=${etcd}`,
    '--bind-address=127.0.0.1',
    `--secure-port=${port}`,
    // A loopback address cannot be advertised, and with no reconciler nothing uses this one.
    '--advertise-address=192.0.2.1',
    '--endpoint-reconciler-type=none',
    '--service-cluster-ip-range=198.51.100.0/24',
    `--tls-cert-file=${own.certFile}`,
    `--tls-private-key-file=${own.keyFile}`,
    `--client-ca-file=${ca.certFile}`,
    `--kubelet-client-certificate=${own.certFile}`,
    `--kubelet-client-key=${own.keyFile}`,
    '--kubelet-preferred-address-types=InternalIP',
    '--service-account-issuer=https://kubernetes.default.svc',
    `--service-account-key-file=${ca.certFile}`,
    `--service-account-signing-key-file=${ca.keyFile}`,
    '--authorization-mode=Node,RBAC',
    '--enable-admission-plugins=NodeRestriction',
    ...(options.serviceAccountAdmission ? [] : ['--disable-admission-plugins=ServiceAccount']),
    '--allow-privileged',
    ...(options.apiServerArgs ?? []),
  ];
}

function createUser(server: string, ca: KeyPair, pair: KeyPair): User {
  const base64 = (text: string) => Buffer.from(text).toString('base64');
  const user = { 'client-certificate-data': base64(pair.cert), 'client-key-data': base64(pair.key) };
  const kubeconfig = JSON.stringify({
    apiVersion: 'v1',
    kind: 'Config',
    'current-context': 'test',
    contexts: [{ name: 'test', context: { cluster: 'test', user: 'test' } }],
    clusters: [{ name: 'test', cluster: { server, 'certificate-authority-data': base64(ca.cert) } }],
    users: [{ name: 'test', user }],
  });
  const endpoint = { server, ca: ca.cert, credentials: { current: () => ({ cert: pair.cert, key: pair.key }) } };
  const folder = temporaryFolder({ kubeconfig });
  return { ...pair, kubeconfig: join(folder, 'kubeconfig'), endpoint, client: new KubeClient(endpoint) };
}
