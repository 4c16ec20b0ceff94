export interface Toleration {
  key?: string;
  operator?: 'Equal' | 'Exists';
  value?: string;
  effect?: 'NoSchedule' | 'PreferNoSchedule' | 'NoExecute';
  tolerationSeconds?: number;
}

export interface ManifestOptions {
  /** The token's name. */
  token: string;
  /** The token's namespace, whose pods the node will run. */
  namespace: string;
  /** A credential that may read the token and its Secret. Found as kubectl finds it, unless given. */
  kubeconfig?: string;
  /** The registrar's; `cattle-fleet-system` unless given. */
  systemNamespace?: string;
  /** Where the agent runs, if the manifest is applied to a cluster; `cattle-fleet-system` unless given. */
  agentNamespace?: string;
  /** The API server's URL as the machine reaches it; that of the kubeconfig's current context unless given. */
  host?: string;
  /** Its authority, in PEM; that of the kubeconfig's current context unless given. */
  ca?: string;
  /** For the machine's Cluster and its Node. */
  labels?: Record<string, string>;
  /** Tells one machine from another. Unless given, each finds its own, and one manifest serves many. */
  clientId?: string;
  /** 15 minutes unless given. */
  checkInIntervalMs?: number;
  /** For the agent's workload, as are the rest. */
  env?: Record<string, string>;
  tolerations?: Toleration[];
  image?: string;
  imagePullPolicy?: 'Always' | 'IfNotPresent' | 'Never';
  /** Put in front of the image. */
  privateRegistry?: string;
  /** How long to wait for the registrar to issue the token; a minute unless given. */
  timeoutMs?: number;
  signal?: AbortSignal;
  /** Told of each option that the control plane's configuration overrides, and if the manifest ends before its token. */
  warn?: (message: string) => void;
}
