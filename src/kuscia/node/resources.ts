import { UserError } from '../../errors/errors.js';
import { readFact } from '../../host/machine.js';
import type { Measurement } from '../../node/measure.js';
import type { Resources } from '../../node/profile.js';
import { BANDWIDTH } from '../names.js';

/** In cores, bytes and Mbps. What is absent is measured. */
export interface CapacitySettings {
  cpu?: number;
  memory?: number;
  storage?: number;
  ephemeralStorage?: number;
  bandwidth?: number;
  pods: number;
}

export interface Reserve {
  cpu: number;
  memory: number;
  bandwidth: number;
}

/** Kuscia takes a processor reserve from what it offers only above this. */
const FREE_CPU_RESERVE = 0.5;

/**
 * A node's resources by Kuscia's rules. They follow the measurement, except for free storage: that is taken once, as
 * it never stands still. A reserve that leaves nothing fails the first call.
 */
export function createResourceCalculator(
  settings: CapacitySettings,
  reserve: Reserve,
): (measurement: Measurement) => Resources {
  const bandwidth = settings.bandwidth ?? readLinkSpeed();
  const kept = {
    cpu: reserve.cpu > FREE_CPU_RESERVE ? reserve.cpu : 0,
    memory: reserve.memory,
    bandwidth: reserve.bandwidth,
  };
  let freeStorage: number | undefined;
  return ({ cpuCores, memory, disk }) => {
    const whole = {
      cpu: settings.cpu ?? (Math.floor(cpuCores) || cpuCores),
      memory: settings.memory ?? memory.capacity,
      bandwidth,
    };
    const left = (name: keyof Reserve): number => {
      if (freeStorage === undefined && kept[name] > whole[name]) {
        throw new UserError(
          `reservedResources.${name} (${kept[name]}) is more than the node has (${whole[name]}); lower it`,
        );
      }
      return Math.max(0, whole[name] - kept[name]);
    };
    const offered = { cpu: left('cpu'), memory: left('memory'), [BANDWIDTH]: left('bandwidth') };
    freeStorage ??= disk.available;
    const { pods, storage, ephemeralStorage } = settings;
    const fixed = { pods, ...(ephemeralStorage !== undefined && { 'ephemeral-storage': ephemeralStorage }) };
    return {
      capacity: {
        ...fixed,
        cpu: whole.cpu,
        memory: whole.memory,
        [BANDWIDTH]: bandwidth,
        storage: storage ?? disk.capacity,
      },
      allocatable: { ...fixed, ...offered, storage: storage ?? freeStorage },
    };
  };
}

/** In Mbps. Virtual interfaces often have none, and neither has a link that is down. */
function readLinkSpeed(): number {
  const routed = /^(\S+)\t00000000\t/m.exec(readFact('/proc/net/route'))?.[1] ?? 'eth0';
  const speed = Number(readFact(`/sys/class/net/${routed}/speed`));
  return speed > 0 ? speed : 1000;
}
