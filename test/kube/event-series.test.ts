import test from 'ava';
import { EventHistory } from '../../src/kube/event-series.js';

const pod = { apiVersion: 'v1', kind: 'Pod', namespace: 'ns', name: 'p'.repeat(253), uid: '1' };
const warning = (message: string) => ({ type: 'Warning', reason: 'Unhealthy', message }) as const;
const MINUTE = 60_000;

test('from the tenth different message on, they share one event, until the reason has been quiet', (t) => {
  const history = new EventHistory();
  const all = Array.from({ length: 12 }, (_, at) => history.add(pod, warning(`try ${at}`), at));
  t.is(new Set(all.map((series) => series?.name)).size, 10);
  t.like(all[11], { count: 3, message: '(combined from similar events): try 11' });
  t.true(all.every((series) => series && series.name.length <= 253));
  t.like(history.add(pod, warning('later'), 11 * MINUTE), { count: 1, message: 'later' });
});

test('after 25 events one is sent every five minutes, with the whole count, and a warning is not crowded out', (t) => {
  const history = new EventHistory();
  const pulled = { type: 'Normal', reason: 'Pulled', message: 'again' } as const;
  const sent = Array.from({ length: 100 }, () => history.add(pod, pulled, MINUTE)).filter(Boolean);
  t.is(sent.length, 25);
  t.truthy(history.add(pod, warning('now'), MINUTE));
  t.is(history.add(pod, pulled, 6 * MINUTE)?.count, 101);
  t.is(history.add(pod, pulled, 6 * MINUTE), undefined);
});
