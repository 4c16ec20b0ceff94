import { join } from 'node:path';
import { CriClient } from '../../src/runtime/cri/client.js';
import type { RpcName, Sent } from '../../src/runtime/cri/wire.js';
import { agentProgram, runCommand } from './agent.js';
import { temporaryFolder } from './folders.js';
import { archiveFile, type TestImage } from './images.js';
import { type Program, startProgram } from './programs.js';
import { nodeIp } from './suite.js';

export type CriAgent = Awaited<ReturnType<typeof startCriAgent>>;

/** `agent cri` on a root folder of its own. */
export async function startCriAgent(...flags: string[]) {
  const folder = temporaryFolder();
  const [root, endpoint] = [join(folder, 'root'), join(folder, 'cri.sock')];
  const client = new CriClient(endpoint);
  const call = <Name extends RpcName>(name: Name, request: Sent<`${Name}Request`>) =>
    client.call(name, request, { timeoutMs: 60_000 });
  let program: Program;

  async function start() {
    const args = ['cri', '--root-dir', root, '--listen', `unix://${endpoint}`, '--node-ip', nodeIp, ...flags];
    program = startProgram(process.execPath, [agentProgram, ...args]);
    await program.waitUntil('to answer', () => call('Version', {}));
  }

  await start();
  return {
    root,
    endpoint,
    client,
    call,
    start,
    stop: (signal: NodeJS.Signals) => program.stop(signal),
    async load(images: Record<string, TestImage>) {
      const { failed, stderr } = await runCommand(['--root-dir', root, 'image', 'load', '-i', archiveFile(images)]);
      if (failed) throw new Error(stderr);
    },
    async close() {
      for (const { id } of (await call('ListPodSandbox', {})).items)
        await call('RemovePodSandbox', { podSandboxId: id });
      client.close();
      await program.stop('SIGTERM');
    },
  };
}
