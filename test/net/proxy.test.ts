import test from 'ava';
import fc from 'fast-check';
import { findProxy } from '../../src/net/proxy.js';

const isProxied = (host: string, no_proxy: string) =>
  findProxy(new URL(`https://${host}`), undefined, { HTTPS_PROXY: 'proxy.example:3128', no_proxy }) !== undefined;

test('NO_PROXY exempts domains, addresses, ports and networks', (t) => {
  const cases: [entry: string, exempt: string[], proxied: string[]][] = [
    ['', ['localhost:6443', '127.9.0.1', '[::1]'], ['a.localhost', 'a.example.']],
    ['*', ['a.example', '192.0.2.1'], []],
    ['other, Corp.Example', ['corp.example', 'a.corp.example'], ['notcorp.example']],
    ['.a.example,*.b.example', ['x.a.example', 'x.b.example'], ['a.example', 'b.example']],
    ['a.example:443', ['a.example'], ['a.example:6443']],
    ['192.0.2.1:6443,2.2', ['192.0.2.1:6443'], ['192.0.2.1', '192.0.2.2']],
    ['10.0.0.0/8,192.0.2.0/33', ['10.1.2.3'], ['11.0.0.1', '192.0.2.0', '[2001:db8::1]']],
    ['2001:db8:0::1,[2001:db8::2]:6443', ['[2001:db8::1]', '[2001:db8::2]:6443'], ['[2001:db8::2]']],
    ['fd00::/8', ['[fd12::1]'], ['[fe00::1]', '192.0.2.1']],
  ];
  for (const [entry, exempt, proxied] of cases) {
    t.deepEqual(
      [...exempt, ...proxied].filter((host) => isProxied(host, entry)),
      proxied,
      entry,
    );
  }
});

test('a malformed entry of NO_PROXY spoils no other', (t) => {
  const entry = fc.string({ unit: fc.constantFrom(...'01f.:/[]*%-'.split('')), maxLength: 12 });
  const holds = fc.property(entry, (text) => !isProxied('192.0.2.1', `${text},192.0.2.1`));
  t.notThrows(() => fc.assert(holds, { seed: 1, numRuns: 500 }));
});

test("the URL's scheme chooses the variable, and upper case wins", (t) => {
  const env = { HTTPS_PROXY: 'socks5://upper', https_proxy: 'lower', http_proxy: 'plain:8080' };
  t.is(findProxy(new URL('https://a.example'), undefined, env)?.href, 'socks5://upper');
  t.is(findProxy(new URL('http://a.example'), undefined, env)?.href, 'http://plain:8080/');
  t.is(findProxy(new URL('https://a.example'), undefined, { HTTP_PROXY: 'plain' }), undefined);
  t.throws(() => findProxy(new URL('https://a.example'), undefined, { HTTPS_PROXY: 'ftp://me:hunter2@a' }), {
    message: /^HTTPS_PROXY is not an http:(?!.*hunter2)/,
  });
});
