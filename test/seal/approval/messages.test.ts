import test from 'ava';
import { redactEvent, redactStatus } from '../../../src/seal/messages.js';

const REST = `the node's owner can read the rest with "agent why"`;

test("a status keeps exit codes and reasons, and none of the workload's words", (t) => {
  const ended = (exitCode: number) => ({ terminated: { exitCode, reason: 'Error', message: 'row-4711' } });
  const looping = { waiting: { reason: 'CrashLoopBackOff', message: 'back-off 10s; its last run: row-4711' } };
  const statuses = (): any => [
    { name: 'a', state: ended(0) },
    { name: 'b', state: looping, lastState: ended(3) },
  ];
  const unready = { status: 'False', reason: 'ContainersNotReady', message: 'unready: [b]' };
  const status = redactStatus({
    initContainerStatuses: statuses(),
    containerStatuses: statuses(),
    ephemeralContainerStatuses: statuses(),
    conditions: [
      { type: 'Ready', ...unready, message: 'unready: [b]; b: row-4711' },
      { type: 'ContainersReady', ...unready },
    ],
  });
  t.notRegex(JSON.stringify(status), /4711/);
  t.like(status.containerStatuses[1], {
    state: { waiting: { reason: 'CrashLoopBackOff', message: 'back-off 10s' } },
    lastState: { terminated: { exitCode: 3, reason: 'Error', message: `exit code 3; ${REST}` } },
  });
  t.is(status.conditions[0].message, 'unready: [b]');
});

test("events lose a workload's output and the names of its files", (t) => {
  const redact = (reason: string, message: string) => redactEvent({ type: 'Warning', reason, message }).message;
  t.is(redact('Unhealthy', 'Readiness probe failed: row-4711'), `Readiness probe failed; ${REST}`);
  t.is(redact('ProbeWarning', 'Liveness probe warning: row-4711'), `Liveness probe warning; ${REST}`);
  t.is(redact('FailedPreStopHook', 'PreStopHook failed: row-4711'), `PreStopHook failed; ${REST}`);
  t.is(redact('Failed', 'Error: cannot run row-4711'), `Error; ${REST}`);
  for (const reason of ['FailedFinalize', 'FailedUnmount', 'FailedKillPod'])
    t.notRegex(redact(reason, 'cannot move row-4711: permission denied'), /4711/);
  t.is(redact('Failed', 'Failed to pull image "a": not found'), 'Failed to pull image "a": not found');
});
