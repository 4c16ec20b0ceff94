import { readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import test, { type ExecutionContext } from 'ava';
import { Agent } from '../../src/agent/agent.js';
import type { AgentModule } from '../../src/agent/context.js';
import { loadConfig } from '../../src/config/config.js';
import { UsageError } from '../../src/errors/errors.js';
import { temporaryFolder } from '../support/folders.js';
import { waitFor } from '../support/wait.js';

async function agentWith(t: ExecutionContext, modules: AgentModule[], settings = {}) {
  const config = await loadConfig({ settings: { rootDir: temporaryFolder(), ...settings } });
  const agent = new Agent(config, { modules: () => modules, logSink: () => {} });
  const stop = new AbortController();
  t.teardown(() => stop.abort());
  return { agent, stop, run: () => agent.run(stop.signal) };
}

const failing = (name: string): AgentModule => ({ name, inputs: [], start: () => Promise.reject(new Error('broken')) });

test('it is ready once the essential modules have no problem, and until then names them', async (t) => {
  let problem: string | undefined = 'not registered';
  const { agent, run } = await agentWith(t, [
    { name: 'first', inputs: [], essential: true, start: () => ({}) },
    { name: 'slow', inputs: ['first'], essential: true, start: () => ({ problem: () => problem }) },
    failing('optional'),
  ]);
  await t.throwsAsync(agent.waitReady({ timeout: 1 }), { message: /after 0.001 s: agent: not running$/ });
  void run();
  await waitFor('the modules to start', () => agent.report()[1]?.state === 'started');
  await t.throwsAsync(agent.waitReady({ timeout: 10 }), { message: /not ready after 0.01 s: slow: not registered$/ });

  const reason = new Error('given up');
  await t.throwsAsync(agent.waitReady({ signal: AbortSignal.abort(reason) }), { is: reason });
  problem = undefined;
  agent.readiness.update();
  await Promise.all([agent.ready, agent.waitReady()]);
});

test('those who wait learn that it ended first', async (t) => {
  const { agent, run, stop } = await agentWith(t, [{ ...failing('runtime'), essential: true }]);
  const running = run();
  stop.abort();
  await running;
  await t.throwsAsync(agent.waitReady(), { message: 'the agent stopped before it was ready' });
  await t.throwsAsync(run(), { message: /only once/ });
});

test('a root folder has one agent at a time', async (t) => {
  const settings = { rootDir: join(temporaryFolder(), 'new') };
  const modules: AgentModule[] = [{ name: 'only', inputs: [], start: () => ({}) }];
  const [first, second, third] = await Promise.all([1, 2, 3].map(() => agentWith(t, modules, settings)));
  const running = first.run();
  await first.agent.ready;
  t.is(statSync(first.agent.layout.state).mode & 0o777, 0o700);
  t.is(readFileSync(join(first.agent.layout.state, 'format'), 'utf8'), '1\n');

  const refusal = { message: new RegExp(`^another agent \\(process ${process.pid}\\) is already running on /`) };
  await t.throwsAsync(second.run(), refusal);
  await t.throwsAsync(second.agent.ready, refusal);

  first.stop.abort();
  await running;
  void third.run();
  await third.agent.ready;
});

test("a newer release's root folder is refused, and left as it is", async (t) => {
  const rootDir = temporaryFolder({ 'var/agent/format': '2\n' });
  const { run } = await agentWith(t, [], { rootDir });
  await t.throwsAsync(run(), { instanceOf: UsageError, message: /newer Skiff \(format 2; this release reads 1\)/ });
  t.is(readFileSync(join(rootDir, 'var/agent/format'), 'utf8'), '2\n');
});

test('the feature flag strict-modules makes any failure fatal', async (t) => {
  const { run } = await agentWith(t, [failing('optional')], { featureFlags: ' Strict-Modules, other' });
  await t.throwsAsync(run(), { message: 'broken' });
});
