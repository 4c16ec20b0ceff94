// An API server that has just started answers 403 until its authorizer has read the roles, and 401 whenever it cannot
// look up a token's account.
import { once } from 'node:events';
import { createServer } from 'node:https';
import type { AddressInfo } from 'node:net';
import { join } from 'node:path';
import test, { type ExecutionContext } from 'ava';
import { pino } from 'pino';
import { encodeData } from '../../src/join/fleet.js';
import { enrol } from '../../src/join/member/enrol.js';
import { createFileStore } from '../../src/join/member/file-store.js';
import { Member } from '../../src/join/member/member.js';
import { createAuthority } from '../support/certificates.js';
import { temporaryFolder } from '../support/folders.js';
import { waitFor } from '../support/wait.js';

const ca = createAuthority();
const { cert, key } = ca.issue('server');
const NO_RIGHT = 'secrets "c-1" is forbidden: User "a" cannot get resource "secrets" in API group ""';

/** Answers with each of `statuses` in turn, taking it from the list, and then with a credential. */
async function serve(t: ExecutionContext, statuses: number[], message = NO_RIGHT) {
  const server = createServer({ cert, key }, (request, response) => {
    const code = statuses.shift() ?? 200;
    const body = code === 200 ? { data: encodeData({ token: 'own', clusterName: 'c' }) } : { kind: 'Status', message };
    request.resume();
    response.writeHead(code).end(JSON.stringify(body));
  }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  t.teardown(() => server.close());
  return `https://127.0.0.1:${(server.address() as AddressInfo).port}`;
}

async function register(t: ExecutionContext, statuses: number[], message?: string) {
  const invitation = {
    apiServerURL: await serve(t, statuses, message),
    apiServerCA: ca.cert,
    token: 'token',
    clusterNamespace: 'alice',
    systemRegistrationNamespace: 'handover',
    labels: {},
    checkInIntervalMs: 1,
  };
  const applicant = { nodeName: 'a', clientId: 'a', route: {}, onWaiting: () => {} };
  return enrol(invitation, applicant, new AbortController().signal);
}

test('one 401 does not end a registration', async (t) => {
  t.like(await register(t, [401]), { token: 'own' });
});

test('the denials of separate restarts do not add up', async (t) => {
  t.like(await register(t, [403, 403, 403, 503, 403, 403, 403, 403]), { token: 'own' });
});

test('a lasting 401, or a lasting lack of rights, means that the token has ended', async (t) => {
  const ended = { name: 'JoinRefused', message: /has expired or been removed/ };
  await Promise.all([401, 403].map((code) => t.throwsAsync(register(t, Array(20).fill(code)), ended)));
});

test("a refusal by admission is told in the API server's words", async (t) => {
  await t.throwsAsync(register(t, Array(20).fill(403), 'exceeded quota: objects'), {
    name: 'JoinRefused',
    message: /exceeded quota: objects$/,
  });
});

for (const [what, statuses] of Object.entries({ 'one 401': [401], 'one 403 after an outage': [503, 503, 403] })) {
  test(`${what} is not a revocation, and a lasting one is`, async (t) => {
    const refusal = statuses.at(-1);
    const home = createFileStore(join(temporaryFolder(), 'credential'), undefined);
    const names = { namespace: 'alice', clusterName: 'c', nodeName: 'a', labels: {} };
    await home.save({ ...names, server: await serve(t, statuses), ca: ca.cert, token: 'own', checkInIntervalMs: 10 });
    const errors: string[] = [];
    const log = pino({ level: 'error' }, { write: (line) => void errors.push(line) });
    let hasCheckedIn = false;
    home.forgetInvitation = async () => {
      hasCheckedIn = true;
    };
    const controller = new AbortController();
    const member = await Member.join({ home, nodeName: 'a', route: {}, log }, controller.signal);
    const keeping = member.keep(controller.signal);
    t.teardown(() => {
      controller.abort();
      return keeping;
    });
    await waitFor('a check-in', () => hasCheckedIn);
    t.deepEqual(errors, []);
    statuses.push(...Array(20).fill(refusal));
    t.regex(await waitFor('the revocation', () => member.problem()), /has been revoked/);
  });
}
