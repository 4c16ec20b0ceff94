import type { Logger } from 'pino';
import type { AdmissionPolicy } from '../../admission/policy.js';
import type { Layout } from '../../host/layout.js';
import type { RegistryLogin } from '../../images/contract.js';
import type { Reference } from '../../images/reference.js';
import type { NodePlugins } from '../../node-plugins/node-plugins.js';
import type { Plugin } from '../../pod-api/plugin.js';
import type { NodeFacts } from '../../pod-api/runner.js';
import type { Mount } from '../../runtime/config.js';
import type { DeviceResource } from './devices.js';
import type { DnsSettings } from './dns.js';

/** What the operator, or a mode of the agent, decides for all pods. */
export interface SetupSettings extends DnsSettings {
  devices: DeviceResource[];
  nodePlugins: NodePlugins;
  /** The most processes and threads that one pod may have. */
  maxPids?: number;
  /** Given to every container that mounts nothing of its own at the same place. */
  sharedMounts?: Mount[];
  /** Capabilities that no container on the node's network has, unless it is privileged. */
  dropOnNodeNetwork?: string[];
  /** Runs each container's program under an init process, so that it reacts to signals as an ordinary process does. */
  init?: boolean;
  /** False gives no container any service's variables, and never reads the services. */
  serviceLinks?: boolean;
  /** A relative `mountPath` starts from the container's `workingDir`, as in Kuscia, and not from `/`. */
  mountsFromWorkingDir?: boolean;
  /** By QoS class, the cgroup beneath which a pod gets its own. */
  cgroupParents?: Record<string, string>;
  /** Set in each pod's own namespaces, unless the pod gives another value. */
  defaultSysctls?: Record<string, string>;
  /** Where `Localhost` seccomp profiles are; `etc/seccomp` under the root folder unless given. */
  seccompFolder?: string;
  /** Gives the runtime's default profile to a container that names none, even where it could go without. */
  seccompDefault?: boolean;
  /** The node's own logins for an image, tried after a pod's. A source that fails is reported and left out. */
  findNodeLogins?: (image: Reference, onFault: (message: string) => void) => Promise<RegistryLogin[]>;
}

export interface SetupOptions extends SetupSettings {
  layout: Layout;
  node: () => NodeFacts;
  plugins: Plugin[];
  policy: AdmissionPolicy;
  log: Logger;
}
