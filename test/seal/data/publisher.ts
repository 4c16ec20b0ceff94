// A program that publishes a task's outputs, and is killed just before its Nth change to the disk.
import fs from 'node:fs';
import { syncBuiltinESMExports } from 'node:module';
import { publishOutputs } from '../../../src/seal/data/publish.js';

const [options, recordFile, fatalStep] = process.argv.slice(2);
let step = 0;
for (const name of ['appendFile', 'writeFile', 'link', 'mkdir', 'rename', 'rm', 'unlink', 'lchown']) {
  const original = fs[`${name}Sync`];
  fs[`${name}Sync`] = (...args) => {
    if (++step === Number(fatalStep)) process.kill(process.pid, 'SIGKILL');
    return original(...args);
  };
}
syncBuiltinESMExports();
await publishOutputs({
  ...JSON.parse(options),
  record: async (outputs) => fs.writeFileSync(recordFile, JSON.stringify(outputs)),
});
