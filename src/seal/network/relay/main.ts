// The relay's entry point. Usage: relay.js FOLDER
import { writeSync } from 'node:fs';
import { setDefaultHighWaterMark } from 'node:stream';
import { tryLock } from '../../../host/locks.js';
import { relayFiles } from '../protocol.js';
import { logFault } from './log.js';
import { Relay } from './relay.js';

const [folder] = process.argv.slice(2);
if (!folder) throw new Error('usage: relay.js FOLDER');
if (!(await tryLock(relayFiles.lock(folder)))) process.exit(0);

// Above one read, so that a stream does not pause after each.
setDefaultHighWaterMark(false, 128 << 10);
const relay = new Relay(folder, () => process.exit(0));
await relay.listen();

// Whatever one pod's bytes provoke must not cut the connections of all the others.
process.on('uncaughtException', logFault);
process.on('SIGTERM', () => relay.stop());
process.on('SIGINT', () => relay.stop());
// Without a listener, this would open the inspector on the node's loopback.
process.on('SIGUSR1', () => {});
try {
  writeSync(1, 'listening\n');
} catch {
  // The agent that started this relay has gone.
}
