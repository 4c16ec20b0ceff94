import test from 'ava';
import fc from 'fast-check';
import { UserError } from '../../../src/errors/errors.js';
import { suggestGrant } from '../../../src/seal/network/refusals.js';
import { type NetworkFacts, parseReach, planNetwork } from '../../../src/seal/network/rules.js';
import { defineCluster } from './support.js';

function plan(endpoints: string[], facts: Partial<NetworkFacts> = {}) {
  return planNetwork({
    podIp: '10.0.0.2',
    ports: [
      { port: 22_827, scope: 'Cluster' },
      { port: 22_822, scope: 'Domain' },
      { port: 22_823, scope: 'Local' },
      { port: 5353, protocol: 'UDP' },
    ],
    domain: { id: 'alice', clusterDefinition: defineCluster(...endpoints) },
    peers: ['bob'],
    reach: [],
    dns: { servers: ['10.0.0.2'], searches: [] },
    ...facts,
  });
}
const summarize = (rules: ReturnType<typeof plan>) =>
  rules.destinations.map(({ protocol, host, port }) => `${protocol} ${host}:${port}`);

test("a task gets its peers' and its domain's endpoints, and is reached at all but its Local ports", (t) => {
  const own = ['j-0-spu.alice.svc', 'j-0-global.alice.svc:22822', 'j-1-global.alice.svc:22900'];
  const rules = plan(['j-0-spu.bob.svc', 'j-0-global.bob.svc:27117', 'j-0-spu.carol.svc', ...own]);
  t.deepEqual(summarize(rules), [
    'http j-0-spu.bob.svc:80',
    'http j-0-spu.alice.svc:80',
    'tcp j-1-global.alice.svc:22900',
  ]);
  t.is(new Map(rules.dns.names).get('j-0-global.alice.svc'), '10.0.0.2');
  t.deepEqual(rules.inbound, [22_827, 22_822]);
});

for (const endpoint of [
  'apiserver.master.svc',
  'apiserver.alice.svc',
  'KusciaAPI.alice.svc.',
  'kuscia-handshake.bob.svc',
  'x.master.svc',
  'x.alice.svc:1080',
  'x.alice.svc:443',
  'secret.x.bob.svc',
  'example.org:80',
  '10.0.0.9:22900',
  'x.bob.svc@example.org',
  'x.bob.svc\r\nHost: y',
  '',
]) {
  test(`a cluster definition cannot grant ${JSON.stringify(endpoint)}`, (t) => {
    const { destinations, dns } = plan([endpoint], { peers: ['bob', 'master'] });
    t.deepEqual([destinations, dns.names], [[], []]);
  });
}

test("--reach is carried as bytes, except on a domain's port 80", (t) => {
  const reach = ['DataMesh:8071', 'datamesh:80', 'localhost:5432', '[FD00:0::5]:443', 'x.bob.svc:443', 'db:22827'];
  const common = ['tcp 127.0.0.1:5432', 'tcp fd00::5:443'];
  t.deepEqual(summarize(plan([], { reach })), ['tcp datamesh:8071', 'http datamesh:80', ...common]);
  t.deepEqual(summarize(plan([], { reach: ['web.shop:80'], domain: undefined })), ['tcp web.shop:80']);
});

test('bad grants and definitions are named', (t) => {
  for (const text of ['db', 'db:0', 'db:65536', '*:80', 'http://db:80', '0.0.0.0:80', '127.1:80', 'a..b:1', '::1:80']) {
    t.throws(() => parseReach(text), { instanceOf: UserError, message: /is not one HOST:PORT/ }, text);
  }
  for (const clusterDefinition of ['{', 'null', '{"parties":3}', ' '.repeat(2 ** 20) + '{}']) {
    const domain = { id: 'alice', clusterDefinition };
    t.throws(() => plan([], { domain }), { instanceOf: UserError, message: /cluster definition/ });
  }
  const many = Array.from({ length: 1001 }, (_, index) => `s${index}.bob.svc`);
  t.throws(() => plan(many), { message: /1001 destinations/ });
  t.is(new Set(plan(many.slice(1)).destinations.map(({ address }) => address)).size, 1000);
});

test('a name keeps its address when the rules change', (t) => {
  const find = (...endpoints: string[]) => new Map(plan(endpoints).dns.names).get('b.bob.svc');
  t.regex(find('b.bob.svc')!, /^198\.1[89]\./);
  t.is(find('a.bob.svc', 'b.bob.svc'), find('b.bob.svc'));
});

test('whatever the definition holds, only granted domains are reached, and each suggested flag works', (t) => {
  const endpoint = fc
    .tuple(
      fc.constantFrom('a', 'b', 'apiserver', 'a.b', ''),
      fc.constantFrom('.alice.svc', '.bob.svc', '.carol.svc', '.master.svc', '.org', ''),
      fc.constantFrom('', ':80', ':443', ':22822', ':22900', ':9000'),
    )
    .map((parts) => parts.join(''));
  const property = fc.property(fc.array(fc.oneof(endpoint, fc.string())), (endpoints) => {
    const rules = plan(endpoints);
    for (const it of summarize(rules)) t.regex(it, /^(http [ab]\.(alice|bob)\.svc:80|tcp [ab]\.alice\.svc:22900)$/);
    for (const { host, port } of rules.omitted) {
      const [flag, value] = suggestGrant(rules, { kind: 'tcp', host, port }).flag?.split(' ') ?? [];
      if (!flag) continue;
      const granted = plan(endpoints, flag === '--peer' ? { peers: [value] } : { reach: [value] });
      t.true(
        granted.destinations.some((it) => it.port === port && [host, '127.0.0.1'].includes(it.host)),
        value,
      );
    }
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test('a refusal comes with the flag that would allow it', (t) => {
  const rules = plan(['j.carol.svc', 'g.bob.svc:27117']);
  const suggest = (host: string, port?: number) => suggestGrant(rules, { kind: 'dns', host, port });
  t.deepEqual(suggest('j.carol.svc'), { flag: '--peer carol' });
  t.deepEqual(suggest('other.bob.svc'), { flag: '--reach other.bob.svc:80' });
  t.deepEqual(suggest('db.example.org'), { flag: '--reach db.example.org:PORT' });
  t.deepEqual(suggest('fd00::5', 5432), { flag: "--reach '[fd00::5]:5432'" });
  t.is(suggest('datamesh').flag, '--reach datamesh:8071');
  t.regex(suggest('apiserver.master.svc', 80).note!, /domain's own rights/);
  t.deepEqual(suggest('g.bob.svc'), { note: 'that port is open only within bob' });
  t.regex(suggest('db.example.org', 22_823).note!, /declares port 22823 itself/);
  t.deepEqual(suggest('x; reboot'), { note: 'it is not a host name' });
});
