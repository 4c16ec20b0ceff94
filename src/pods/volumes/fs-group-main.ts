// A program that gives a volume to a group. Its arguments are the folder, the group and the `fsGroupChangePolicy`.
import { describeError } from '../../host/beneath.js';
import { shareTree } from './ownership.js';

const [folder, group, policy] = process.argv.slice(2);

try {
  // A driver may publish a volume as a link.
  await shareTree(`${folder}/.`, Number(group), policy);
} catch (error) {
  process.stderr.write(describeError(error));
  process.exitCode = 1;
}
