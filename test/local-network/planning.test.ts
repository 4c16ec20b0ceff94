import test from 'ava';
import fc from 'fast-check';
import type { Endpoints, Service } from '../../src/kube/types.js';
import { pickFree } from '../../src/local-network/addresses.js';
import { parsePacket } from '../../src/local-network/relay/packets.js';
import { planRoutingTable } from '../../src/local-network/routing-table.js';
import { ServiceRegistry } from '../../src/local-network/service-registry.js';
import { makeService, makeView } from './support.js';

const NONE = new Set<number>();
const nodePort = (name: string, port?: number) =>
  makeService(name, { type: 'NodePort', ports: [{ port: 80, nodePort: port }] });
const listClaims = ({ spec }: Service) => [spec!.clusterIP, spec!.ports![0].nodePort];

function plan(services: Service[], views: ReturnType<typeof makeView>[], endpoints: Endpoints[] = []) {
  const registry = new ServiceRegistry();
  registry.set('play', services, endpoints, NONE);
  const members = views.map((view, index) => ({ ...view, address: `10.213.1.${index + 1}` }));
  const table = planRoutingTable({ clusterDomain: 'c', nameservers: [], services: registry.list(), members });
  const find = (name: string, type = 'A') =>
    table.records
      .filter((it) => it.name === name && it.type === type)
      .map((it) => Object.values(it).slice(2).join(' '));
  return { find, backends: table.ports.map(({ backends }) => backends.map((it) => `${it.address}:${it.port}`)) };
}

test('a Service gets the same address and node port in every agent, and never one that another has', (t) => {
  const allocate = (...services: Service[]) =>
    new ServiceRegistry().set('a', services, [], NONE).services.map(listClaims);
  const [[address, port]] = allocate(nodePort('web'));
  t.regex(String(address), /^10\.214\.\d+\.\d+$/);
  t.deepEqual(allocate(nodePort('db'), nodePort('web'))[1], [address, port]);
  t.not(allocate(nodePort('web'), nodePort('rival', Number(port)))[0][1], port);

  const registry = new ServiceRegistry();
  const many = Array.from({ length: 1000 }, (_, index) => nodePort(`s${index}`));
  const first = registry.set('a', many, [], NONE).services.map(listClaims);
  t.is(new Set(first.flat()).size, 2000);
  t.deepEqual(registry.set('a', many.toReversed(), [], NONE).services.map(listClaims), first.toReversed());
  t.throws(() => pickFree({ name: 'seat', size: 2, at: Number }, 'x', () => true), { message: 'every seat is taken' });
});

test('a Service that cannot be served is named, and costs the others nothing', (t) => {
  const registry = new ServiceRegistry();
  registry.set('a', [nodePort('web', 30_080)], [], NONE);
  const given = [
    nodePort('web'),
    nodePort('rival', 30_080),
    makeService('loop', { clusterIP: '127.0.0.1' }),
    makeService('sctp', { ports: [{ port: 1, protocol: 'SCTP' }] }),
    makeService('fixed', { clusterIP: '10.96.0.7' }),
  ];
  const { services, faults } = registry.set('b', given, [], NONE);
  t.like(services, [{ spec: { clusterIP: '10.96.0.7' } }]);
  t.regex(
    faults.map(({ name, message }) => `${name}: ${message}`).join('\n'),
    /^web: .*exists.*\nrival: the Service default\/web has the node port 30080.*\nloop: .*\nsctp: .*$/,
  );
  registry.set('a', [], [], NONE);
  t.deepEqual(registry.set('b', given.slice(0, 2), [], NONE).faults, []);
});

test("an earlier agent's Services give way to a source's, which keep their addresses", (t) => {
  const inherited = ['web', 'db'].map((name, index) => ({
    service: makeService(name, { clusterIP: `10.214.9.${index + 1}` }),
  }));
  const registry = new ServiceRegistry(inherited);
  t.like(registry.set('a', [makeService('web', {})], [], NONE), { services: [{ spec: { clusterIP: '10.214.9.1' } }] });
  t.is(registry.list().length, 2);
  registry.dropInherited();
  t.like(registry.list(), [{ service: { metadata: { name: 'web' } } }, undefined]);
});

test("a Service leads to the ready pods that it selects, each at that pod's own port of the name", (t) => {
  const http = (containerPort: number) => ({ app: 'web', ports: [{ name: 'http', containerPort }] });
  const views = [
    makeView('a', http(8080)),
    makeView('b', http(8081)),
    makeView('unnamed', { app: 'web' }),
    makeView('starting', { ...http(80), isReady: false }),
    makeView('stopping', { ...http(80), metadata: { deletionTimestamp: '2026-01-01T00:00:00Z' } }),
    makeView('elsewhere', { ...http(80), metadata: { namespace: 'other' } }),
    makeView('other', { ...http(80), app: 'db' }),
  ];
  const ports = [
    { name: 'a', port: 80, targetPort: 'http' },
    { name: 'b', port: 90 },
  ];
  t.deepEqual(plan([makeService('web', { ports })], views).backends, [
    ['10.213.1.1:8080', '10.213.1.2:8081'],
    ['10.213.1.1:90', '10.213.1.2:90', '10.213.1.3:90'],
  ]);
  t.is(plan([makeService('web', { ports, publishNotReadyAddresses: true })], views).backends[0].length, 4);

  const manual = makeService('db', { selector: undefined, ports: [{ port: 5432 }] });
  const subsets = [{ addresses: [{ ip: '192.0.2.9' }], ports: [{ port: 6432 }] }];
  t.deepEqual(plan([manual], views, [{ metadata: manual.metadata, subsets }]).backends, [['192.0.2.9:6432']]);
  t.deepEqual(plan([manual], views).backends, [[]]);
});

test('a headless Service names its pods, and a Service outranks a pod of its name', (t) => {
  const views = [
    makeView('db-0', { app: 'db', spec: { hostname: 'db-0', subdomain: 'db' } }),
    makeView('db', { app: 'db' }),
  ];
  const { find, backends } = plan(
    [makeService('db', { clusterIP: 'None', ports: [{ name: 'sql', port: 5432 }] })],
    views,
  );
  t.deepEqual(backends, []);
  t.deepEqual(find('db.default.svc.c'), ['10.213.1.1', '10.213.1.2']);
  for (const name of ['db-0.db.default.svc.c', 'db-0.default.svc.c', '10-213-1-1.default.pod.c']) {
    t.deepEqual(find(name), ['10.213.1.1']);
  }
  t.deepEqual(find('1.1.213.10.in-addr.arpa', 'PTR'), ['db-0.db.default.svc.c']);
  t.deepEqual(find('_sql._tcp.db.default.svc.c', 'SRV'), [
    'db-0.db.default.svc.c 5432',
    '10-213-1-2.db.default.svc.c 5432',
  ]);
});

test('any bytes are a packet or none', (t) => {
  const kinds = new Set<string | undefined>();
  const packet = fc.tuple(fc.uint8Array({ maxLength: 70, size: 'max' }), fc.constantFrom(1, 6, 17, 99), fc.nat(15));
  const property = fc.property(packet, ([bytes, protocol, words]) => {
    const header = [0x40 | words, 0, 0, 0, 0, 0, 0, 0, 64, protocol];
    kinds.add(parsePacket(Buffer.from([...header, ...bytes.map((byte) => byte % 9)]))?.kind);
    parsePacket(Buffer.from(bytes));
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
  t.deepEqual([...kinds].map(String).sort(), ['datagram', 'ping', 'syn', 'undefined']);
});
