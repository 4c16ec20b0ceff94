import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { pino } from 'pino';
import { ImageCollector } from '../../src/images/collection.js';
import type { ImageService } from '../../src/images/contract.js';
import { parseReference } from '../../src/images/reference.js';
import { type ContainerdOptions, ContainerdRuntime } from '../../src/runtime/containerd/runtime.js';
import { CriClient } from '../../src/runtime/cri/client.js';
import { bridgeNetwork } from './cni.js';
import { temporaryFolder, writeFiles } from './folders.js';
import { archiveFile, busyboxImage, type TestImage } from './images.js';
import { type Program, startProgram } from './programs.js';
import { cniPlugins } from './sandbox.js';
import { waitFor } from './wait.js';

/** What `startContainerd` needs: `suite(...containerdNeeds)`. */
export const containerdNeeds = ['root', 'cni', 'containerd', 'ctr', 'runc', 'iptables', 'busybox'];

export const PAUSE_IMAGE = 'localhost/pause:1';
const timeoutMs = 60_000;

export type Containerd = Awaited<ReturnType<typeof startContainerd>>;

/**
 * A real containerd of its own, with a pod network, a pause image, and a runtime handler `second` beside the default.
 * Its configuration names the pause image as `sandboxImage` spells it.
 */
export async function startContainerd({ cniTemplate = false, sandboxImage = PAUSE_IMAGE } = {}) {
  const network = bridgeNetwork();
  const folder = temporaryFolder();
  const endpoint = join(folder, 'containerd.sock');
  const runc = 'runtime_type = "io.containerd.runc.v2"';
  // With a template, it has no network until it is given the subnet.
  const cni = cniTemplate
    ? `conf_dir = "${folder}/cni", conf_template = "${folder}/template"`
    : `conf_dir = "${network.confDir}"`;
  writeFiles(folder, {
    template: JSON.stringify(network.config).replace(network.subnet, '{{.PodCIDR}}'),
    'config.toml': `
      version = 2
      root = "${folder}/root"
      state = "${folder}/state"
      disabled_plugins = ["io.containerd.internal.v1.opt"]
      grpc = { address = "${endpoint}" }
      [plugins."io.containerd.grpc.v1.cri"]
      sandbox_image = "${sandboxImage}"
      restrict_oom_score_adj = true
      disable_apparmor = true
      registry = { config_path = "${folder}/hosts" }
      cni = { bin_dir = "${cniPlugins}", ${cni} }
      containerd = { runtimes = { runc = { ${runc} }, second = { ${runc} } } }`,
  });
  /** Speaks plain CRI, as any other client of this containerd would. */
  const client = new CriClient(endpoint);
  let program: Program;

  async function start() {
    program = startProgram('containerd', ['--config', join(folder, 'config.toml')]);
    await program.waitUntil('to answer', () => client.call('ListContainers', {}, { timeoutMs }));
  }

  const ctr = (...args: string[]) => promisify(execFile)('ctr', ['-a', endpoint, '-n', 'k8s.io', ...args]);

  async function load(images: Record<string, TestImage>) {
    await ctr('images', 'import', archiveFile(images));
    for (const image of Object.keys(images)) {
      await waitFor(image, async () => (await client.call('ImageStatus', { image: { image } }, { timeoutMs })).image);
    }
  }

  await start();
  await load({ [parseReference(sandboxImage).full]: busyboxImage({ Entrypoint: ['sleep', '1000000'], Cmd: null }) });
  return {
    endpoint,
    subnet: network.subnet,
    hostsDir: join(folder, 'hosts'),
    client,
    ctr,
    load,
    /** Containers go on running until `start`, and after it. */
    kill: () => program.stop(),
    start,
    async close() {
      for (const { id } of (await client.call('ListPodSandbox', {}, { timeoutMs })).items) {
        await client.call('RemovePodSandbox', { podSandboxId: id }, { timeoutMs });
      }
      client.close();
      await program.stop();
    },
  };
}

/** The runtime that drives any CRI socket. */
export async function connectTo(endpoint: string, options: Partial<ContainerdOptions> = {}) {
  return new ContainerdRuntime({
    endpoint,
    owner: 'node-a',
    layout: { state: temporaryFolder() },
    logRotation: { maxBytes: 2 ** 20, maxFiles: 2 },
    log: pino({ enabled: false }),
    ...options,
    // A deadline must never end a test that a busy machine has only slowed down.
    timing: { readMs: 120_000, stragglerMs: 120_000, ...options.timing },
  });
}

/** Collects every image that may go when no container uses any, as on a disk that stays full. */
export async function collectImages(images: ImageService): Promise<void> {
  const policy = { highPercent: 0, lowPercent: 0, minAgeMs: 0 };
  const log = pino({ enabled: false });
  await new ImageCollector({ ...policy, images, inUse: async () => [], mayPull: () => true, log }).reclaim(() => false);
}
