import { join } from 'node:path';
import test from 'ava';
import { UsageError } from '../../src/errors/errors.js';
import { createFileStore } from '../../src/join/member/file-store.js';
import { temporaryFolder } from '../support/folders.js';

test('a file that is no manifest is named, with the remedy', async (t) => {
  for (const content of ['null', '[]', '{"kind":"List","items":[null]}']) {
    const folder = temporaryFolder({ 'join.yaml': content });
    await t.throwsAsync(createFileStore(join(folder, 'credential'), join(folder, 'join.yaml')).invitation(), {
      instanceOf: UsageError,
      message: /join\.yaml has no Secret fleet-agent-bootstrap; make it again/,
    });
  }
});
