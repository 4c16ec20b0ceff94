import { randomInt } from 'node:crypto';
import { createServer, type ListenOptions } from 'node:net';
import { claim } from './claims.js';

/**
 * A TCP port for a program that cannot pick its own. It is below the range of outgoing connections, and a sandbox
 * gives it out once. Test files that run with no sandbox keep clear of each other by an abstract socket of that number.
 */
export async function freePort(): Promise<number> {
  for (;;) {
    const port = randomInt(11_000, 20_000);
    if (!claim(`port-${port}`)) continue;
    const reservation = await tryListen({ path: `\0skiff-test-port-${port}` });
    reservation?.unref();
    const trial = reservation && (await tryListen({ port, host: '127.0.0.1' }));
    if (!trial) continue;
    await new Promise<void>((resolve) => trial.close(resolve));
    return port;
  }
}

function tryListen(options: ListenOptions): Promise<{ unref(): void; close(done: () => void): void } | undefined> {
  return new Promise((resolve) => {
    const server = createServer().on('error', () => resolve(undefined));
    server.listen(options, () => resolve(server));
  });
}
