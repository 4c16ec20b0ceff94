import { join } from 'node:path';
import test from 'ava';
import { writeImageArchive } from '../../src/join/image/archive.js';
import { temporaryFolder } from '../support/folders.js';

test('a name with a digest, which "docker load" refuses, is refused', async (t) => {
  await t.throwsAsync(writeImageArchive(join(temporaryFolder(), 'agent.tar'), `agent:1@sha256:${'0'.repeat(64)}`), {
    message: /can be given a tag, not a digest/,
  });
});
