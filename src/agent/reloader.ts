import { statSync } from 'node:fs';
import { isDeepStrictEqual } from 'node:util';
import { type Config, hasControlPlane, loadConfig } from '../config/config.js';
import { sections } from '../config/sections.js';
import { listSettings } from '../config/setting.js';
import { readIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { MachineLock } from '../host/machine-lock.js';
import type { Endpoint } from '../kube/endpoint.js';
import { valueAt } from '../kube/plain-data.js';
import { formatLevels } from '../log/levels.js';
import type { Logs } from '../log/logs.js';
import { loadNodeEndpoint } from './endpoint.js';
import { checkTarget, readNodeUid } from './move.js';

export interface Reloaded {
  /** What was applied, each as a phrase. */
  applied: string[];
  /** The settings that differ from those in force, and take effect only at the next start. */
  needRestart: string[];
}

export interface ReloaderOptions {
  /** What the agent started with. */
  config: Config;
  layout: Layout;
  logs: Logs;
  machineLock: MachineLock;
  retarget: (endpoint: Endpoint) => void;
}

const CONNECTION_SETTINGS = ['cluster.kubeconfig', 'cluster.apiServer', 'cluster.gateway', 'cluster.inCluster'];

/** Takes up changes to the configuration file and the kubeconfig while the agent runs. */
export class Reloader {
  readonly #options: ReloaderOptions;
  #levels: Config['log']['level'];
  #connection: string;
  /** The files to watch: those in force, and those that a refused change names. */
  files: string[];

  constructor(options: ReloaderOptions) {
    this.#options = options;
    this.#levels = options.config.log.level;
    this.#connection = describeConnection(options.config);
    this.files = listConfigFiles(options.config);
  }

  /** Fails, with the API server as it was, if a file has a fault or its server is refused. */
  reload(signal: AbortSignal): Promise<Reloaded> {
    const { config, machineLock, logs } = this.#options;
    return machineLock.hold({ worker: 'reload' }, signal, async () => {
      const next = await loadConfig(config.sources);
      this.files = listConfigFiles(next);
      const applied = [this.#setLevels(next), await this.#move(next, signal)].filter((phrase) => phrase !== undefined);
      const live = ['log.level', ...(canMove(config) && canMove(next) ? CONNECTION_SETTINGS : [])];
      const needRestart = listSettings(sections)
        .filter(({ path }) => !isDeepStrictEqual(valueAt(config, path), valueAt(next, path)))
        .map(({ path }) => path.join('.'))
        .filter((name) => !live.includes(name));
      const log = logs.for('reload');
      for (const phrase of applied) log.info(phrase);
      if (needRestart.length > 0) log.warn(`these changes take effect at the next start: ${needRestart.join(', ')}`);
      return { applied, needRestart };
    });
  }

  #setLevels({ log: { level } }: Config): string | undefined {
    if (isDeepStrictEqual(level, this.#levels)) return undefined;
    this.#levels = level;
    this.#options.logs.configure(level);
    return `log levels are now ${formatLevels(level)}`;
  }

  async #move(next: Config, signal: AbortSignal): Promise<string | undefined> {
    const { config, layout } = this.#options;
    const connection = describeConnection(next);
    if (connection === this.#connection || !canMove(config) || !canMove(next)) return undefined;
    const target = await loadNodeEndpoint(next);
    const identity = { name: config.node.name, uid: readNodeUid(layout), namespace: config.cluster.namespace };
    await checkTarget(target, identity, signal);
    this.#options.retarget(target);
    this.#connection = connection;
    return `now using the API server at ${target.server}`;
  }
}

/** A node that has joined keeps its own address and credential. */
function canMove(config: Config): boolean {
  return hasControlPlane(config) && !config.joined;
}

function listConfigFiles({ file, cluster }: Config): string[] {
  return [file, cluster.kubeconfig].filter(canReadAgain);
}

/** What a shell's `<(…)` names can be read only once, and that read belongs to the agent's start. */
function canReadAgain(path: string | undefined): path is string {
  return path !== undefined && !statSync(path, { throwIfNoEntry: false })?.isFIFO();
}

/** Differs whenever the address or the credentials do. */
function describeConnection({ cluster: { kubeconfig, apiServer, gateway, inCluster } }: Config): string {
  return JSON.stringify([canReadAgain(kubeconfig) && readIfPresent(kubeconfig), apiServer, gateway, inCluster]);
}
