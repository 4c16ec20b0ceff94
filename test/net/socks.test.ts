import { once } from 'node:events';
import { createServer } from 'node:net';
import test, { type ExecutionContext } from 'ava';
import { RouteAgent } from '../../src/net/http.js';
import { listen } from '../support/proxies.js';

/** Posts through a proxy that gives these answers in turn, a byte at a time, and then hangs up. Gives what it heard. */
async function converse(t: ExecutionContext, host: string, ...answers: Buffer[]) {
  const heard: string[] = [];
  const proxy = createServer({ noDelay: true }, async (socket) => {
    for (const answer of answers) {
      heard.push((await once(socket, 'data'))[0].toString('hex'));
      for (const byte of answer) await new Promise((sent) => socket.write(Buffer.of(byte), () => setImmediate(sent)));
    }
    socket.end();
  });
  const route = { url: new URL(`http://${host}:6443`), proxy: new URL(`socks5://127.0.0.1:${await listen(t, proxy)}`) };
  await new RouteAgent(route).post('text/plain', '', new AbortController().signal);
  return heard;
}

const hex = (text: string) => Buffer.from(text, 'hex');

test('every kind of address is sent and received', async (t) => {
  const addresses = {
    '192.0.2.1': '01c0000201',
    '[2001:db8::1]': '0420010db8000000000000000000000001',
    '[::1]': '0400000000000000000000000000000001',
    '[1::]': '0400010000000000000000000000000000',
    '[1:2:3:4:5:6:7:8]': '0400010002000300040005000600070008',
    ab: '03026162',
  };
  const served = Buffer.from('HTTP/1.1 204 No Content\r\n\r\n');
  for (const [host, address] of Object.entries(addresses)) {
    const heard = await converse(t, host, hex('0500'), hex(`050000${address}0001`), served);
    t.deepEqual(heard.slice(0, 2), ['050100', `050100${address}192b`]);
  }
});

test("the proxy's refusal is named", async (t) => {
  await t.throwsAsync(converse(t, 'a', hex('05')), { message: /it hung up/ });
  await t.throwsAsync(converse(t, 'a', Buffer.from('HTTP')), { message: /does not speak SOCKS5/ });
  await t.throwsAsync(converse(t, 'a', hex('05ff')), { message: /wants a login/ });
  await t.throwsAsync(converse(t, 'a', hex('0500'), hex('05020001')), { message: /its rules forbid that/ });
});
