// The right to an image that a pod's secret pulled, on both runtimes.
import { startAgent } from '../support/agent.js';
import { containerdNeeds, startContainerd } from '../support/containerd.js';
import { startControlPlane } from '../support/control-plane.js';
import { archiveFile, busyboxImage } from '../support/images.js';
import { firstStatus, isFinished, podScene, sh } from '../support/pods.js';
import { startRegistry } from '../support/registry.js';
import { controlPlane, nodeIp, suite } from '../support/suite.js';

const test = suite(...controlPlane, ...containerdNeeds, 'docker-registry', 'htpasswd');
const login = { username: 'reader', password: 'open, please' };
let cluster;
let containerd;

test.before(async () => {
  [cluster, containerd] = await Promise.all([startControlPlane(), startContainerd()]);
});
test.after.always(() => Promise.all([cluster?.close(), containerd?.close()]));

for (const runtime of ['process', 'containerd']) {
  test.serial(`${runtime}: a private image is for those with its login, until the owner loads it`, async (t) => {
    const registry = await startRegistry({ login });
    const content = busyboxImage();
    const image = await registry.push('private:1', content);
    const node = ['--kubeconfig', cluster.node(runtime).kubeconfig, '--node-name', runtime, '--node-ip', nodeIp];
    const agent = await startAgent([...node, '--runtime', runtime, '--containerd', containerd.endpoint]);
    t.teardown(() => Promise.all([agent.stop(), registry.close()]));

    /** Runs a job in a new namespace, and says how it ended or why it waits. */
    async function run(container: object, auth?: object) {
      const scene = await podScene({ cluster, nodeName: runtime, root: agent.root, image });
      const stringData = { '.dockerconfigjson': JSON.stringify({ auths: { [registry.host]: auth } }) };
      if (auth) await scene.create('secrets', 'login', { type: 'kubernetes.io/dockerconfigjson', stringData });
      await scene.start(sh('true', container), { hostNetwork: true, imagePullSecrets: auth && [{ name: 'login' }] });
      const refusal = (pod) => /Err.*|.*BackOff/.exec(firstStatus(pod)?.state.waiting?.reason ?? '')?.[0];
      const pod = await scene.until((each) => isFinished(each) || refusal(each));
      return refusal(pod)?.replace('ImagePullBackOff', 'ErrImagePull') ?? pod.status.phase;
    }

    t.is(await run({}, login), 'Succeeded');
    await agent.restart('SIGKILL');
    const strangers = [
      run({}),
      run({}, { ...login, password: 'a guess' }),
      run({ imagePullPolicy: 'Never' }),
      run({ image: content.id }),
      run({ image: content.id, imagePullPolicy: 'Always' }),
    ];
    t.deepEqual(await Promise.all(strangers), ['ErrImagePull', 'ErrImagePull', ...Array(3).fill('ErrImageNeverPull')]);

    await registry.stop();
    t.is(await run({}, login), 'Succeeded');
    await agent.cli('image', 'load', archiveFile({ [image]: content }));
    t.is(await run({}), 'Succeeded');
  });
}
