import test from 'ava';
import { toPermanentFailure } from '../../src/forward/launch.js';
import { KubeError } from '../../src/kube/errors.js';

const reasonFor = (code, message) => toPermanentFailure(new KubeError('POST pods', { code, message }))?.reason;

test("a webhook's denial fails the pod, whatever status the webhook chose", (t) => {
  for (const code of [400, 403, 406, 409, 500]) {
    t.is(reasonFor(code, 'admission webhook "guard" denied the request: no'), 'Pod was denied by provider');
  }
});

test('a full quota, a webhook that is down and an outage are tried again', (t) => {
  t.is(reasonFor(403, 'pods "a" is forbidden: exceeded quota: small'), undefined);
  t.is(reasonFor(500, 'Internal error occurred: failed calling webhook "guard"'), undefined);
  t.is(reasonFor(0, 'no answer'), undefined);
});
