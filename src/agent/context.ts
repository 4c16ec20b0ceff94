import type { Config } from '../config/config.js';
import type { Cluster } from '../deploy/deploy.js';
import type { LinkStatus } from '../deploy/link/status.js';
import type { Module, ModuleName } from '../engine/module.js';
import type { ModuleReport } from '../engine/report.js';
import type { ForwardingOptions } from '../forward/options.js';
import type { Layout } from '../host/layout.js';
import type { MachineLock } from '../host/machine-lock.js';
import type { ImageCollector } from '../images/collection.js';
import type { KubeClient } from '../kube/client.js';
import type { Endpoint } from '../kube/endpoint.js';
import type { LocalNetworkHooks } from '../local-network/hooks.js';
import type { LogBuffer } from '../log/buffer.js';
import type { Logs } from '../log/logs.js';
import type { Usage } from '../meta/usage.js';
import type { LocalNode } from '../node/local-node.js';
import type { Checkable } from '../node/runtime-health.js';
import type { NodePlugins } from '../node-plugins/node-plugins.js';
import type { Plugin } from '../pod-api/plugin.js';
import type { PodRunner } from '../pod-api/runner.js';
import type { Seal } from '../seal/seal.js';
import type { MetricFamily } from '../server/prometheus.js';
import type { ApiSource } from '../sources/api/source.js';
import type { PlaySource } from '../sources/manifests/play.js';
import type { ManifestSource } from '../sources/manifests/source.js';
import type { Mode } from './mode.js';
import type { Readiness } from './readiness.js';
import type { Reloaded } from './reloader.js';
import type { NodeRuntime } from './runtimes.js';

/** What the agent's modules offer to each other, by name. A module that offers nothing needs no entry. */
export interface Outputs extends Record<string, unknown> {
  mode: Mode;
  node: { node: LocalNode; usage: Usage };
  runtime: NodeRuntime;
  /** In place of `runtime`, where pods run in another cluster. */
  'backing-cluster': Checkable & Pick<ForwardingOptions, 'client' | 'namespace' | 'marks'>;
  'node-plugins': NodePlugins;
  /** Only on a sealed node. */
  seal: Seal;
  'local-network': LocalNetworkHooks;
  pods: PodRunner;
  play: PlaySource;
  manifests: ManifestSource;
  'git-pods': ManifestSource;
  'image-collection': ImageCollector;
  /** The API server, with the credential that joining gave. */
  join: Endpoint;
  api: KubeClient;
  /** Resolves if the API server is that of the running pods. Call it before any write. Fails with `Fatal` if not. */
  ownership: () => Promise<void>;
  /** Resolves once the node's name is this agent's. */
  registration: { registered: Promise<void>; nodeUid: () => string | undefined };
  'api-pods': ApiSource;
  reload: (signal: AbortSignal) => Promise<Reloaded>;
  deploy: Cluster;
  link: () => LinkStatus;
  'pod-metrics': () => MetricFamily[];
  'client-certificate': () => MetricFamily[];
  'serving-certificate': () => MetricFamily[];
  'log-buffer': { buffer: LogBuffer; metrics(): MetricFamily[] };
}

export type AgentModule = Module<Outputs> & {
  /** The agent is ready only while this module runs and has no problem. */
  essential?: true;
};

/** What the wiring knows. Each part gets only the few options that it declares, never this. */
export interface Context {
  readonly config: Config;
  readonly layout: Layout;
  readonly logs: Logs;
  readonly machineLock: MachineLock;
  /** Those of the program that embeds the agent. */
  readonly plugins: readonly Plugin[];
  /** A module calls its `update` when its `problem` has cleared. */
  readonly readiness: Readiness;
  /** Whether the agent is ending and takes its pods with it. */
  readonly stopsPods: boolean;
  /** A module's output at this moment, for a caller that must not restart with it. Fails with why it is not up. */
  use<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name];
  /** Like `use`, but undefined if the module is not up. */
  peek<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name] | undefined;
  report(): ModuleReport[];
}
