import test from 'ava';
import { findDefaultAddress } from '../../src/host/machine.js';

const at = (address: string) =>
  [{ address, family: address.includes(':') ? 'IPv6' : 'IPv4', internal: false }] as never;
const route = (name: string, metric: number) => `${name}\t00000000\t010200C0\t0003\t0\t0\t${metric}\t00000000\t0\t0\t0`;

test("the node's address is the best default route's; offline, any real one, and then loopback", (t) => {
  const interfaces = { docker0: at('203.0.113.1'), wlan0: at('192.0.2.2'), enp3s0: at('192.0.2.3') };
  t.is(findDefaultAddress(`${route('wlan0', 600)}\n${route('enp3s0', 100)}`, interfaces), '192.0.2.3');
  t.is(findDefaultAddress('', interfaces), '192.0.2.2');
  t.is(findDefaultAddress('', { eth0: at('fe80::1'), eth1: at('2001:db8::1') }), '2001:db8::1');
  t.is(findDefaultAddress('', { docker0: at('203.0.113.1') }), '127.0.0.1');
});
