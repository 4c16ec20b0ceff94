#!/usr/bin/env node
import { setFlagsFromString } from 'node:v8';

if (process.platform !== 'linux') {
  process.stderr.write(`agent: Skiff runs only on Linux, and this system is ${process.platform}.\n`);
  process.exit(1);
}

// Keeps the heap small after a burst of pods. It takes effect only if set before the program is loaded.
setFlagsFromString('--optimize-for-size');

const { main } = await import('./program.js');
await main(process.argv);
