// containerd and runc have words of their own for each fault, and `agent why` must know those too.
import { explain } from '../../src/explain/explain.js';
import { startAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { temporaryFolder } from '../support/folders.js';
import { busyboxImage, foreignProgram } from '../support/images.js';
import { freePort } from '../support/ports.js';
import { startRegistry } from '../support/registry.js';
import { suite } from '../support/suite.js';
import { waitForValue } from '../support/wait.js';

const test = suite(...containerdNeeds, 'docker-registry', 'htpasswd');
const IMAGE = 'localhost/box:1';

test('causes are named under containerd', async (t) => {
  const [containerd, locked, open] = await Promise.all([
    startContainerd(),
    startRegistry({ login: { username: 'a', password: 'b' } }),
    startRegistry(),
  ]);
  t.teardown(() => Promise.all([containerd.close(), locked.close(), open.close()]));
  await containerd.load({ [IMAGE]: busyboxImage({}, [{ path: 'foreign', content: foreignProgram, mode: 0o755 }]) });
  const containers = {
    'command-not-found': { command: ['pyton'] },
    'image-not-found': { image: `${open.host}/nothing:1` },
    'not-executable': { command: ['/etc/passwd'] },
    'registry-login': { image: `${locked.host}/team/app:1` },
    'registry-unreachable': { image: `127.0.0.1:${await freePort()}/nothing:1` },
    'wrong-processor': { command: ['/foreign'] },
  };
  const spec = {
    restartPolicy: 'Never',
    hostNetwork: true,
    containers: Object.entries(containers).map(([name, rest]) => ({ name, image: IMAGE, ...rest })),
  };
  const manifests = temporaryFolder({
    'pod.json': JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'p' }, spec }),
  });
  const agent = await startAgent([
    '--runtime',
    'containerd',
    '--containerd',
    containerd.endpoint,
    '--manifests',
    manifests,
  ]);
  t.teardown(() => agent.stop());

  const causes = async () =>
    explain((await agent.control.json<any[]>('/pods'))[0]).findings.map(({ container, cause, evidence }) =>
      container === cause ? cause : `${container}: ${cause}: ${evidence.join()}`,
    );
  await waitForValue(causes, Object.keys(containers), { everyMs: 200 });
  t.regex((await agent.cli('why', 'p')).stdout, /not built for this machine's processor[^]*exec format error/);
});
