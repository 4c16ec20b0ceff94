import { join } from 'node:path';
import { apiPath } from '../../src/kube/paths.js';
import type { Pod } from '../../src/kube/types.js';
import { agentProgram, runCommand } from './agent.js';
import type { ControlPlane } from './control-plane.js';
import { temporaryFolder } from './folders.js';
import { type Program, startProgram } from './programs.js';

export async function startRegistrar(plane: ControlPlane): Promise<Program> {
  const registrar = startProgram(process.execPath, [agentProgram, 'registrar', '--kubeconfig', plane.admin.kubeconfig]);
  await registrar.waitUntil('to be ready', () => registrar.output().includes('registrar is ready'));
  return registrar;
}

/** Runs a command as the administrator, and gives its output. It must succeed. */
export async function administer(plane: ControlPlane, ...args: string[]): Promise<string> {
  const { exitCode, stdout, stderr } = await runCommand([...args, '--kubeconfig', plane.admin.kubeconfig]);
  if (exitCode !== 0) throw new Error(`agent ${args.join(' ')}: ${String(stderr)}`);
  return String(stdout);
}

/** Creates a token and its manifest, as an operator does, and gives the file. */
export async function invite(
  plane: ControlPlane,
  namespace: string,
  token: string,
  ...flags: string[]
): Promise<string> {
  await administer(plane, 'token', 'create', token, '--namespace', namespace, '--ttl', '1h');
  const manifest = await administer(plane, 'manifest', '--token', token, '--namespace', namespace, ...flags);
  return join(temporaryFolder({ 'join.yaml': manifest }), 'join.yaml');
}

/** Binds a pod to a node, and gives a function that reads its status. */
export async function submitScript(
  plane: ControlPlane,
  namespace: string,
  nodeName: string,
  image: string,
  script: string,
) {
  const pods = apiPath('v1', 'pods', namespace);
  const spec = {
    nodeName,
    restartPolicy: 'Never',
    containers: [{ name: 'main', image, command: ['sh', '-c', script] }],
  };
  const { metadata } = await plane.client.create<Pod>(pods, { metadata: { generateName: 'task-' }, spec });
  return async () => (await plane.client.get<Pod>(`${pods}/${metadata.name}`)).status;
}
