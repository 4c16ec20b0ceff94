import { existsSync, lutimesSync, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { pino } from 'pino';
import { removeOldLogs } from '../../../src/pods/logs/retention.js';
import { temporaryFolder } from '../../support/folders.js';

test('logs outlive their pod until they age out', async (t) => {
  const [podLogs, elsewhere] = [temporaryFolder(), temporaryFolder()];
  writeFileSync(join(elsewhere, 'data'), '');
  for (const name of ['ns_old_1', 'ns_recent_2', 'ns_quiet_3', 'notes']) {
    mkdirSync(join(podLogs, name, 'main'), { recursive: true });
    writeFileSync(join(podLogs, name, 'main/0.log'), '');
    symlinkSync(elsewhere, join(podLogs, name, 'link'));
    for (const path of ['main/0.log', 'main', 'link', '.']) lutimesSync(join(podLogs, name, path), 1000, 1000);
  }
  writeFileSync(join(podLogs, 'ns_recent_2/main/0.log'), 'written just now');

  await removeOldLogs({ podLogs, maxAgeMs: 3_600_000, isActive: (uid) => uid === '3', log: pino({ enabled: false }) });

  t.deepEqual(readdirSync(podLogs), ['notes', 'ns_quiet_3', 'ns_recent_2']);
  t.true(existsSync(join(elsewhere, 'data')));
});
