import test from 'ava';
import { checkSupport } from '../../src/admission/support.js';
import { isAppArmorEnabled } from '../../src/host/machine.js';
import { getAppArmorProfile } from '../../src/pod-api/apparmor.js';
import { prepareAppArmor } from '../../src/runtime/process/apparmor.js';

const named = (localhostProfile) => ({ type: 'Localhost', localhostProfile });

function createPod({ own, annotation, ofPod }) {
  const annotations = annotation && { 'container.apparmor.security.beta.kubernetes.io/c': annotation };
  const containers = [{ name: 'c', securityContext: { appArmorProfile: own } }];
  return { metadata: { annotations }, spec: { containers, securityContext: { appArmorProfile: ofPod } } };
}

function resolve(stated) {
  const pod = createPod(stated);
  return getAppArmorProfile(pod, pod.spec.containers[0]);
}

test("a container's field comes before its annotation, and that before its pod's field", (t) => {
  t.is(resolve({}), undefined);
  t.is(resolve({ ofPod: { type: 'RuntimeDefault' } }), 'runtimeDefault');
  t.is(resolve({ annotation: 'unconfined', ofPod: named('a') }), 'unconfined');
  t.is(resolve({ annotation: 'runtime/default' }), 'runtimeDefault');
  t.deepEqual(resolve({ annotation: 'localhost//usr/bin/a b' }), { profile: '/usr/bin/a b' });
  t.deepEqual(resolve({ own: named('a'), annotation: 'unconfined' }), { profile: 'a' });
});

test('a profile with no usable name is refused', (t) => {
  const faults = [
    { own: named() },
    { own: named(' ') },
    { own: named('a\0b') },
    { annotation: 'localhost/' },
    { annotation: 'a' },
  ];
  for (const stated of faults)
    t.like(
      t.throws(() => resolve(stated)),
      { reason: 'AppArmor' },
    );
});

test('a profile is applied where the kernel has AppArmor, and is refused elsewhere', async (t) => {
  const admit = () => checkSupport(createPod({ own: named('a') }));
  const prepare = () => prepareAppArmor({ appArmor: { profile: 'a' } }, { name: 'namespaces' });
  if (isAppArmorEnabled()) {
    t.notThrows(admit);
    t.deepEqual(
      (await prepare()).map(([name, , text]) => [name, text]),
      [['apparmor', 'exec a']],
    );
  } else {
    t.throws(admit, { message: /^Cannot enforce AppArmor: AppArmor is not enabled on the host/ });
    await t.throwsAsync(prepare, { code: 'Invalid' });
  }
});
