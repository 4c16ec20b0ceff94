// The program behind `npm run image`. Its arguments are the file to write and the image's name.
import { statSync } from 'node:fs';
import { resolve } from 'node:path';
import { UserError } from '../../errors/errors.js';
import { packageFile, packageVersion } from '../../host/package.js';
import { getAgentImage } from '../fleet.js';
import { writeImageArchive } from './archive.js';

const [given, name = getAgentImage()] = process.argv.slice(2);
// npm runs a script in the package's folder, and says where it was called.
const file = given
  ? resolve(process.env.INIT_CWD ?? '.', given)
  : packageFile(`build/skiff-agent-${packageVersion()}.tar`);
process.umask(0o022);
try {
  for (const program of await writeImageArchive(file, name)) {
    process.stderr.write(`${program} is not installed here, so the image goes without it\n`);
  }
  process.stdout.write(`${name} (${Math.round(statSync(file).size / 1e6)} MB) is in ${file}\n`);
} catch (error) {
  if (!(error instanceof UserError)) throw error;
  process.stderr.write(`${error.message}\n`);
  process.exitCode = 1;
}
