// The library. Every export is a promise to its users, so there are few.
import { loadConfig } from '../config/config.js';
import type { ManifestOptions, Toleration } from '../join/manifest/options.js';
import type { MetaAgent, MetaOptions } from '../meta/agent.js';
import type { Plugin } from '../pod-api/plugin.js';
import { Agent as WiredAgent } from './agent.js';
import type { WaitOptions } from './readiness.js';

export type { Fetchers } from '../meta/agent.js';
export type { Metric, MetricQuery } from '../meta/metrics/metric.js';
export type { ContainerDraft, ForwardedDraft, Plugin, PluginContext } from '../pod-api/plugin.js';
export { ConfigError, PodRefusal } from '../pod-api/plugin.js';
export type { ManifestOptions, MetaAgent, Toleration, WaitOptions };

export interface AgentOptions {
  /** Settings in the shape of the configuration file. They win over `configFile`. The environment is not read. */
  settings?: Record<string, unknown>;
  /** Skiff's configuration file, or a kuscia.yaml. */
  configFile?: string;
  /** Run in this order, after the built-in ones. */
  plugins?: readonly Plugin[];
  /** Takes each log record, a line of JSON, in place of standard error. It must not throw. */
  log?: (line: string) => void;
}

/** A Kubernetes node inside this process. It handles no signals and never exits the process. */
export interface Agent {
  /** The node's name. */
  readonly name: string;
  /**
   * Resolves once the runtime answers, the node is registered and the existing pods have been seen.
   * Rejects if the run ends before that.
   */
  readonly ready: Promise<void>;
  /** Runs the node until `signal` aborts; its pods go on without it. It can be called once. */
  run(signal: AbortSignal): Promise<void>;
  /** Waits for `ready`, 60 s unless told. The error at the timeout names the modules that are not up, and why. */
  waitReady(options?: WaitOptions): Promise<void>;
  /** Stops every pod within its grace period, and then ends the run. */
  stopPods(): Promise<void>;
}

/** Checks the configuration and makes an agent. Nothing starts, and nothing is written, before its `run`. */
export async function createAgent({ settings, configFile, plugins, log }: AgentOptions = {}): Promise<Agent> {
  const agent = new WiredAgent(await loadConfig({ settings, file: configFile }), { plugins, logSink: log });
  return {
    name: agent.name,
    ready: agent.ready,
    run: (signal) => agent.run(signal),
    waitReady: (options) => agent.waitReady(options),
    stopPods: () => agent.stopPods(),
  };
}

export interface MetaAgentOptions extends Pick<AgentOptions, 'settings' | 'configFile'>, MetaOptions {}

/**
 * What the node with this configuration is, runs and uses. That node may run in this process or in another, and need
 * not be up yet; only its `rootDir` matters. Fails if the machine cannot be described.
 */
export async function createMetaAgent({ settings, configFile, ...options }: MetaAgentOptions = {}): Promise<MetaAgent> {
  const [{ rootDir }, { createRemoteMetaAgent }, { ControlClient }] = await Promise.all([
    loadConfig({ settings, file: configFile }),
    import('./meta-client.js'),
    import('../server/control/client.js'),
  ]);
  return createRemoteMetaAgent(new ControlClient(rootDir), options);
}

/** The file with which a machine joins, as `agent manifest` prints it. It holds the token, so it is a secret. */
export async function generateManifest(options: ManifestOptions): Promise<string> {
  return (await import('../join/manifest/generate.js')).generateManifest(options);
}
