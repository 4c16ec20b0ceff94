// What a soak will do. It follows from the seed alone; only the timing is the machine's.
import fc from 'fast-check';

export interface Task {
  name: string;
  /** The sealed node runs processes too. */
  node: 'process' | 'containerd' | 'sealed';
  exitCode: number;
  lastsMs: number;
  pulls: boolean;
  hasMemoryVolume: boolean;
  /** It is deleted this long after it was created, whether or not it has ended. */
  cancelAfterMs?: number;
}

export interface Strike {
  fault: string;
  afterMs: number;
  lastsMs: number;
}

/** Some tasks, and the faults that strike while they are in flight. */
export interface Episode {
  tasks: Task[];
  strikes: Strike[];
}

const TASKS_PER_EPISODE = 50;
const STRIKES_PER_EPISODE = 2;
const ONE_ON_CONTAINERD_IN = 25;
const ONE_SEALED_IN = 3;

/**
 * Three rounds. The storm has every fault at least once. Memory is compared across the last round, so that one and the
 * warm-up before it have only the `gentle` faults, which leave the agents' processes alive.
 */
export function planSoak(seed: number, pods: number, faults: { all: string[]; gentle: string[] }) {
  const random = fc.sample(fc.noBias(fc.infiniteStream(fc.nat(2 ** 30))), { seed, numRuns: 1 })[0];
  const below = (limit: number): number => random.next().value % limit;
  let made = 0;

  const task = (index: number): Task => ({
    name: `task-${made++}`,
    node: index % ONE_ON_CONTAINERD_IN === 0 ? 'containerd' : index % ONE_SEALED_IN === 1 ? 'sealed' : 'process',
    exitCode: below(2) * (3 + below(100)),
    lastsMs: below(1000),
    pulls: below(10) === 0,
    hasMemoryVolume: below(10) === 0,
    cancelAfterMs: below(10) === 0 ? below(500) : undefined,
  });

  function round(size: number, kinds: string[], leastEpisodes: number): Episode[] {
    const count = Math.max(leastEpisodes, Math.floor(size / TASKS_PER_EPISODE));
    if (count === 0) return [{ tasks: times(size, task), strikes: [] }];
    const deck: string[] = [];
    const strike = (): Strike => {
      if (deck.length === 0) deck.push(...kinds);
      return { fault: deck.splice(below(deck.length), 1)[0], afterMs: below(400), lastsMs: 200 + below(1000) };
    };
    return times(count, (index) => ({
      tasks: times(Math.floor((size + index) / count), task),
      strikes: times(STRIKES_PER_EPISODE, strike),
    }));
  }

  const [warmUp, measured] = [Math.floor(pods * 0.15), Math.floor(pods * 0.35)];
  return {
    storm: round(pods - warmUp - measured, faults.all, Math.ceil(faults.all.length / STRIKES_PER_EPISODE)),
    warmUp: round(warmUp, faults.gentle, 0),
    measured: round(measured, faults.gentle, 0),
  };
}

const times = <T>(length: number, make: (index: number) => T) => Array.from({ length }, (_, index) => make(index));
