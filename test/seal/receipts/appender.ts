// A program that appends runs FIRST, FIRST + 1 and so on until it is killed, and prints each with its receipt's number.
import { writeSync } from 'node:fs';
import { locateReceipts } from '../../../src/seal/receipts/layout.js';
import { ReceiptLog } from '../../../src/seal/receipts/log.js';

const [state, first, facts] = process.argv.slice(2);
const log = new ReceiptLog(locateReceipts(state), { nodeName: 'node-a', warn: (message) => writeSync(2, message) });
let next = Number(first);
for (let lane = 0; lane < 8; lane++) {
  void (async () => {
    for (;;) {
      const run = next++;
      writeSync(1, `${run} ${await log.append(`run-${run}`, JSON.parse(facts))}\n`);
    }
  })();
}
