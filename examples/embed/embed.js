// Runs a node inside this program, with a plugin:  node examples/embed/embed.js
import { mkdtempSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { createAgent, PodRefusal } from 'skiff-agent';

/** @type {import('skiff-agent').Plugin} */
const jobsOnly = {
  name: 'jobs-only',
  admit({ pod }) {
    if (pod.spec.restartPolicy === 'Always') throw new PodRefusal('JobsOnly', 'this node runs only jobs');
  },
  amendContainer(draft, { node }) {
    draft.env.set('GREETING', `Ahoy from node ${node.name} and`);
  },
};

const rootDir = process.argv[2] ?? mkdtempSync(join(tmpdir(), 'skiff-'));
const agent = await createAgent({
  configFile: fileURLToPath(new URL('../config/skiff.yaml', import.meta.url)),
  settings: { rootDir, health: { listen: 'off' }, log: { format: 'text' } },
  plugins: [jobsOnly],
});

// Aborting the signal leaves the pods running for the next agent; stopPods ends them first.
const stop = new AbortController();
process.once('SIGTERM', () => stop.abort());
process.once('SIGINT', () => void agent.stopPods());

const running = agent.run(stop.signal);
await Promise.race([agent.waitReady(), running]);
console.log(`Node ${agent.name} is ready. Try "agent logs hello --root-dir ${rootDir}"; Ctrl-C stops it.`);
await running;
