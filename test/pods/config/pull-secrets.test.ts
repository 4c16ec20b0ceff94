import test from 'ava';
import { benchOf, podOf, secretOf } from './fixtures.js';

const loginFile = (auths) => secretOf({ '.dockerconfigjson': JSON.stringify({ auths }) });

async function loginsFor(t, image, secrets) {
  const pod = podOf({}, { imagePullSecrets: Object.keys(secrets).map((name) => ({ name })) });
  const { setup, events } = benchOf(t, pod, { secrets });
  return { logins: (await setup.pullLogins(pod, image)).map(({ login }) => login), events };
}

for (const [address, image, matches] of [
  ['reg.example', 'reg.example/a/b:1', true],
  ['https://reg.example/v2/', 'reg.example/a:1', true],
  ['https://index.docker.io/v1/', 'busybox', true],
  ['docker.io/team', 'team/app', true],
  ['*.example', 'reg.example/a', true],
  ['r*g*.example:5000', 'reg1.example:5000/a', true],
  ['reg.example/team', 'reg.example/other/a', false],
  ['reg.example', 'reg.example:5000/a', false],
  ['reg.*', 'reg.example:5000/a', false],
  ['*.example', 'a.reg.example/a', false],
  ['reg.example', 'reg.example.org/a', false],
  ['ab*ba.example', 'aba.example/a', false],
  ['https://index.docker.io/v1/', 'reg.example/a', false],
] as const) {
  test(`a login for ${address} ${matches ? 'goes' : 'does not go'} to ${image}`, async (t) => {
    const { logins } = await loginsFor(t, image, { s: loginFile({ [address]: { username: 'u', password: 'p' } }) });
    t.deepEqual(logins, matches ? [{ username: 'u', password: 'p' }] : []);
  });
}

test('the closest match comes first, from secrets in either format', async (t) => {
  const auth = (text) => ({ auth: Buffer.from(text).toString('base64') });
  const { logins } = await loginsFor(t, 'reg.example/team/a', {
    current: loginFile({ '*.example': auth('any:1'), 'reg.example': auth('host:a:b') }),
    old: secretOf({ '.dockercfg': `\ufeff${JSON.stringify({ 'reg.example/team': auth('team:3') })}` }),
  });
  t.deepEqual(
    logins.map(({ username, password }) => `${username} ${password}`),
    ['team 3', 'host a:b', 'any 1'],
  );
});

test('a missing or broken secret is named, without its content, and the others still serve', async (t) => {
  const { logins, events } = await loginsFor(t, 'reg.example/a', {
    missing: undefined,
    broken: secretOf({ '.dockerconfigjson': '{"hunter2' }),
    good: loginFile({ 'reg.example': { identitytoken: 't' } }),
  });
  t.like(logins, [{ identityToken: 't' }]);
  t.like(events, [{ reason: 'FailedToRetrieveImagePullSecret' }]);
  t.regex(events[0].message, /^Unable to retrieve some image pull secrets \(missing, broken\); attempting/);
});

test('a login shares an ID with its copy in another secret, and with its successor in the same one', async (t) => {
  async function readIds(name, password) {
    const pod = podOf({}, { imagePullSecrets: [{ name }] });
    const secrets = { [name]: loginFile({ 'reg.example': { username: 'u', password } }) };
    const [{ credentialIds }] = await benchOf(t, pod, { secrets }).setup.pullLogins(pod, 'reg.example/a');
    return credentialIds;
  }
  const first = await readIds('a', 'old');
  const others = [await readIds('b', 'old'), await readIds('a', 'new'), await readIds('b', 'new')];
  const sharing = others.map((ids) => ids.some((id) => first.includes(id)));
  t.deepEqual(sharing, [true, true, false]);
});
