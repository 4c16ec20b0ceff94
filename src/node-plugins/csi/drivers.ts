import type { Logger } from 'pino';
import { sleep, untilAborted } from '../../time/timers.js';
import type { PluginHandler, PluginInfo } from '../contract.js';
import { CsiDriver } from './driver.js';
import type { DriverInfo, NodeStorage } from './node-storage.js';

const DRIVER_NAME = /^[a-z\d](?:[-\w.]{0,61}[a-z\d])?$/i;
const MAX_NODE_ID_LENGTH = 256;
const MAX_VOLUME_COUNT = 2 ** 31 - 1;
/** The drivers that ran before the agent have this long to register again, before a pod is told that one is missing. */
const STARTUP_MS = 3000;
const LOOK_AGAIN_MS = 50;

/** The CSI drivers that have registered. */
export class CsiDrivers implements PluginHandler {
  readonly #storage: NodeStorage;
  readonly #log: Logger;
  readonly #closing: AbortSignal;
  /** During an upgrade two may have one name. The last is the newest. */
  readonly #drivers: CsiDriver[] = [];
  readonly #dueAt = performance.now() + STARTUP_MS;

  constructor(storage: NodeStorage, log: Logger, closing: AbortSignal) {
    this.#storage = storage;
    this.#log = log;
    this.#closing = closing;
  }

  async require(name: string): Promise<CsiDriver> {
    const find = (): CsiDriver | undefined => this.#drivers.findLast((each) => each.name === name);
    while (!find() && performance.now() < this.#dueAt) await sleep(LOOK_AGAIN_MS);
    const driver = find();
    if (driver) return driver;
    throw new Error(
      `driver name ${name} not found in the list of registered CSI drivers; check that it runs on this node`,
    );
  }

  async register({ name, socket, versions }: PluginInfo, signal: AbortSignal): Promise<{ ended: Promise<void> }> {
    if (!DRIVER_NAME.test(name)) throw new Error(`${JSON.stringify(name.slice(0, 99))} is not a CSI driver's name`);
    if (!versions.some((version) => /^v?1(\.|$)/.test(version))) throw new Error(`driver ${name} does not offer CSI 1`);
    const driver = new CsiDriver(name, socket, this.#closing);
    const info = await readInfo(driver);
    signal.throwIfAborted();

    // The scheduler may send a pod as soon as the driver is advertised.
    this.#drivers.push(driver);
    await this.#storage.addDriver(name, info).catch((error: unknown) => {
      this.#remove(driver);
      throw error;
    });
    this.#log.info(`CSI driver ${name} has registered`);
    return { ended: untilAborted(signal).then(() => this.#remove(driver)) };
  }

  #remove(driver: CsiDriver): void {
    this.#drivers.splice(this.#drivers.indexOf(driver), 1);
    if (!this.#closing.aborted && !this.#drivers.some(({ name }) => name === driver.name))
      this.#storage.removeDriver(driver.name);
  }
}

async function readInfo(driver: CsiDriver): Promise<DriverInfo> {
  const { nodeId, maxVolumesPerNode, accessibleTopology } = await driver.getInfo();
  if (!nodeId || nodeId.length > MAX_NODE_ID_LENGTH)
    throw new Error(`CSI driver ${driver.name} gave a node ID that is empty or over ${MAX_NODE_ID_LENGTH} characters`);
  return {
    nodeId,
    maxVolumes: maxVolumesPerNode > 0 ? Math.min(maxVolumesPerNode, MAX_VOLUME_COUNT) : undefined,
    topology: accessibleTopology?.segments ?? {},
  };
}
