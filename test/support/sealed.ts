// A sealed domain's node under a real control plane, with the means to send it tasks and to act as its owner.
import { chownSync, existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import { logTail } from '../../src/pods/logs/read.js';
import { type AgentOptions, runCommand, TestAgent } from './agent.js';
import type { Containerd } from './containerd.js';
import type { ControlPlane } from './control-plane.js';
import { temporaryFolder, writeFiles } from './folders.js';
import { archiveFile, busyboxImage, type TestImage } from './images.js';
import { newKeyData, task } from './kuscia.js';
import { startLiteDomain } from './lite-domain.js';
import { isFinished } from './pods.js';
import { freePort } from './ports.js';

/** What `startSealedNode` needs: `suite(...sealedNeeds)`. */
export const sealedNeeds = ['root', 'busybox', 'etcd', 'kube-apiserver', 'openssl'];
export const SEALED_IMAGE = 'localhost/engine:1';

export interface SealedOptions extends Pick<AgentOptions, 'root' | 'launcher' | 'env' | 'uid' | 'gid'> {
  /** The domain and its namespace: `alice` unless given. Its tasks' other party is `bob`. */
  domain?: string;
  /** Runs pods there, and not as processes. */
  containerd?: Containerd;
  /** The `skiff` section of kuscia.yaml. */
  settings?: object;
  flags?: string[];
}

export interface TaskOptions {
  /** A new one unless given. The pod is `NAME-0`. */
  name?: string;
  /** The content of `/app/kuscia/task-config.conf`. */
  template?: string;
  input?: string;
  parties?: string[];
  /** `deployment` makes a deployment's pod. */
  make?: typeof task;
  /** Edits the pod and its ConfigMaps before they are created. */
  change?: (pod: any, configMaps: any[]) => void;
}

export type SealedNode = Awaited<ReturnType<typeof startSealedNode>>;
export type SealedTask = Awaited<ReturnType<SealedNode['submit']>>;

export const isAwaitingApproval = ({ status }) =>
  [status.initContainerStatuses, status.containerStatuses, status.ephemeralContainerStatuses]
    .flat()
    .some((each) => each?.state.waiting?.reason === 'AwaitingApproval');

/** Several may share a control plane, each as a domain of its own. With `uid`, the agent and its owner are that user. */
export async function startSealedNode(plane: ControlPlane, options: SealedOptions = {}) {
  const { domain = 'alice', containerd, settings, flags = [], root = temporaryFolder(), ...agentOptions } = options;
  const [{ gateway }, domainKey] = await Promise.all([startLiteDomain(plane, domain), newKeyData()]);
  const nodeName = `${domain}-node`;
  const storage = join(root, 'var/storage');
  const config = join(root, 'kuscia.yaml');
  const give = (folder: string) => {
    const { uid, gid = uid } = options;
    if (uid === undefined) return;
    for (const path of ['', ...readdirSync(folder, { recursive: true, encoding: 'utf8' })])
      chownSync(join(folder, path), uid, gid);
  };
  const provider = containerd && { cri: { remoteRuntimeEndpoint: `unix://${containerd.endpoint}` } };
  writeFiles(root, {
    'kuscia.yaml': JSON.stringify({
      mode: 'lite',
      domainID: domain,
      domainKeyData: domainKey,
      runtime: containerd ? 'runc' : 'runp',
      capacity: { cpu: 8, memory: '8Gi', storage: '10Gi' },
      agent: { node: { nodeName }, provider, plugins: [{ name: 'cert-issuance', config: { spareKeys: 2 } }] },
      skiff: settings,
    }),
  });
  mkdirSync(join(storage, 'data'), { recursive: true });
  give(root);
  const agent = new TestAgent(['--config', config, '--gateway', gateway.address, ...flags], { ...agentOptions, root });
  const path = (resource: string, ...rest: string[]) => apiPath('v1', resource, domain, ...rest);
  let tasks = 0;

  const node = {
    agent,
    root,
    config,
    domain,
    domainKey,
    nodeName,
    gateway,
    /** `var/storage`, which grants are relative to. It has an empty folder `data`. */
    storage,
    path,
    /** Runs a command as the owner, with `input` on its standard input. It never rejects. */
    cli: (args: string[], input?: string) =>
      runCommand(['--root-dir', root, '--config', config, ...args], { uid: options.uid, gid: options.gid, input }),
    /** Like `cli`, but gives the standard output, and fails if the command does. */
    async must(args: string[], input?: string): Promise<string> {
      const { failed, stdout, stderr } = await node.cli(args, input);
      if (failed) throw new Error(`agent ${args.join(' ')}: ${String(stderr)}`);
      return String(stdout);
    },
    load: (images: Record<string, TestImage>) =>
      containerd ? containerd.load(images) : node.must(['image', 'load', '-i', archiveFile(images)]),
    /** Writes the owner's files, by their paths in `storage`. */
    own(files: Record<string, string | Uint8Array>) {
      writeFiles(storage, files);
      give(storage);
    },
    read: (file: string) => (existsSync(join(storage, file)) ? readFileSync(join(storage, file), 'utf8') : undefined),

    /** Sends a task that runs `script`, in which `$S` is `storage`. Tasks with the same script are the same app. */
    async submit(script: string, { name = `task${++tasks}`, make = task, change, ...workload }: TaskOptions = {}) {
      const { pod, configMaps } = make({
        ...workload,
        name,
        namespace: domain,
        nodeName,
        image: SEALED_IMAGE,
        script: `S=${storage}; ${script}`,
        parties: workload.parties ?? ['bob', domain],
        port: await freePort(),
      });
      change?.(pod, configMaps);
      for (const each of configMaps) {
        // A task that is restarted has its name again.
        if (await plane.client.find(path('configmaps', each.metadata.name)))
          await plane.client.delete(path('configmaps', each.metadata.name));
        await plane.client.create(path('configmaps'), each);
      }
      return follow((await plane.client.create<any>(path('pods'), pod)).metadata, name);
    },
    /** Submits a task, approves it with `grants` if it waits, and gives it once it has ended. */
    async run(script: string, grants: string[] = [], more?: TaskOptions) {
      const submitted = await node.submit(script, more);
      if (await submitted.waits()) await submitted.approve(...grants);
      return { ...submitted, ...(await submitted.outcome()) };
    },
    async close() {
      await agent.stop();
      gateway.close();
    },
  };

  function follow({ name, uid }, id: string) {
    const pod = () => plane.client.get<any>(path('pods', name));
    const logFolder = join(root, `var/stdout/pods/${domain}_${name}_${uid}`);
    const log = (container = 'secretflow', attempt = 0) =>
      logTail(join(logFolder, container, `${attempt}.log`), { lines: 1000, bytes: 1 << 20 });
    async function until(holds: (pod: any) => unknown) {
      let last: any;
      await agent.waitUntil(`${name}: ${String(holds)}`, async () => {
        last = await pod();
        if (!holds(last)) throw new Error(`its status is ${JSON.stringify(last.status)}`);
        return true;
      });
      return last;
    }
    return {
      /** The task's, and that of the approval that `approve` makes. */
      id,
      /** The pod's. */
      name: name as string,
      uid: uid as string,
      pod,
      log,
      until,
      untilPrinted: (text: string, container?: string, attempt?: number) =>
        agent.waitUntil(`${name} to print ${text}`, async () => (await log(container, attempt)).includes(text)),
      /** Whether it comes to wait for approval, and not to run. */
      waits: async () =>
        isAwaitingApproval(await until((each) => isAwaitingApproval(each) || each.status.phase !== 'Pending')),
      /** With `--peer bob`. Call it once the task waits. */
      approve: (...grants: string[]) => node.must(['approve', name, '--yes', '--name', id, '--peer', 'bob', ...grants]),
      async outcome() {
        const { status } = await until(isFinished);
        return { status, phase: status.phase as string, output: await log() };
      },
      async remove() {
        await plane.client.delete(path('pods', name));
        await agent.waitUntil(`${name} to be gone`, async () => !(await plane.client.find(path('pods', name))));
      },
    };
  }

  await node.load({ [SEALED_IMAGE]: busyboxImage() });
  await agent.start();
  return node;
}
