// What a runtime is asked to make. These follow CRI's messages, in plain values.

/** Whose namespace a container uses: its pod's, one of its own, the node's, or another container's (by ID). */
export type NamespaceMode = 'pod' | 'container' | 'node' | { target: string };

export interface PortMapping {
  protocol: 'TCP' | 'UDP' | 'SCTP';
  containerPort: number;
  hostPort: number;
  hostIP?: string;
}

export interface DnsConfig {
  servers: string[];
  searches: string[];
  options: string[];
}

export interface Resources {
  cpuShares?: number;
  cpuQuotaUs?: number;
  cpuPeriodUs?: number;
  cpusetCpus?: string;
  cpusetMems?: string;
  memoryLimitBytes?: number;
  /** Memory and swap together. */
  memorySwapLimitBytes?: number;
  pidsLimit?: number;
  /** Raised to the runtime's own score where it may not go lower. */
  oomScoreAdj?: number;
}

export interface SandboxConfig {
  pod: { name: string; namespace: string; uid: string };
  /** Counts the pod's sandboxes from 0. */
  attempt: number;
  /** Empty keeps the node's. */
  hostname: string;
  /** The folder that containers' `logPath` starts from. */
  logDirectory: string;
  /** Absent gives the node's resolver file. */
  dns?: DnsConfig;
  portMappings: PortMapping[];
  labels: Record<string, string>;
  annotations: Record<string, string>;
  namespaces: { network: 'pod' | 'node'; ipc: 'pod' | 'node'; pid: 'pod' | 'container' | 'node' };
  sysctls: Record<string, string>;
  /** Whether any of its containers is. */
  privileged: boolean;
  /** Limits on all its containers together. */
  resources?: Resources;
  /** A cgroup path, such as `/kubepods/pod1`, taken from the cgroup that the runtime was given. */
  cgroupParent?: string;
  runtimeHandler?: string;
  /**
   * Gives it a network namespace with no way out, whatever CNI there is: see `Runtime.isolateNetwork`. It is reported
   * to have these addresses, which are the caller's to serve.
   */
  isolatedNetwork?: { ips: string[] };
  overlays?: Overlays;
}

/** Mounted once for all of a sandbox's containers, which bind the one at index N from `FOLDER/N`. */
export interface Overlays {
  /** The caller removes it after the sandbox, with `removeTree`, since the overlays may be mounted there on the node. */
  folder: string;
  list: {
    lower: Pick<Mount, 'hostPath' | 'subPath'>;
    upper: string;
    /** An existing folder on the mount that `upper` is on, in which overlayfs gets its work folders. */
    scratch: string;
  }[];
}

export interface Mount {
  hostPath: string;
  /**
   * An existing path below `hostPath` to mount in its place. A workload may control that tree, so the runtime refuses
   * a path that leads out of `hostPath` at the instant of mounting.
   */
  subPath?: string;
  /** Refuses a `subPath` that leads through any link, even one that stays within `hostPath`. */
  noLinks?: boolean;
  containerPath: string;
  readOnly: boolean;
  /** Makes the mounts beneath it read-only too. */
  recursiveReadOnly?: boolean;
  propagation?: 'hostToContainer' | 'bidirectional';
  /** Files that are opened through it go into the container's `opensFile`, as if the mount had this path. */
  watchAs?: string;
}

export interface Device {
  hostPath: string;
  containerPath: string;
  /** Some of `rwm`. */
  permissions: string;
}

export interface SecurityConfig {
  privileged: boolean;
  /** A UID or a name in the image; the image's own user unless given. */
  user?: number | string;
  group?: number;
  supplementalGroups: number[];
  /** Leaves out the groups that the image's /etc/group gives the user. */
  strictGroups?: boolean;
  /** Changes to the default set: names without `CAP_`, or `ALL`. */
  capabilities: { add: string[]; drop: string[] };
  noNewPrivileges: boolean;
  readOnlyRoot: boolean;
  seccomp: 'unconfined' | 'runtimeDefault' | { file: string };
  /** Absent leaves it to the runtime: containerd applies its default profile, the process runtime none. */
  appArmor?: 'unconfined' | 'runtimeDefault' | { profile: string };
  /** Uses Landlock for what the runtime's namespaces cannot confine. */
  landlock?: boolean;
  maskedPaths: string[];
  readOnlyPaths: string[];
}

export interface ContainerConfig {
  name: string;
  /** The restart count. */
  attempt: number;
  /** The ID or name of an image that is on the node. */
  image: string;
  /** The image as the pod names it. */
  imageName: string;
  /** If not empty, replaces the image's entry point and drops its default arguments. */
  command: string[];
  args: string[];
  /** Empty takes the image's. */
  workingDir: string;
  /** Laid over the image's variables. May hold secrets. */
  env: { name: string; value: string }[];
  /** In any order: outer mounts are made first. */
  mounts: Mount[];
  devices: Device[];
  /** Devices by their names in the Container Device Interface, such as `example.com/gpu=0`. */
  cdiDevices?: string[];
  labels: Record<string, string>;
  annotations: Record<string, string>;
  /** From the sandbox's `logDirectory`. Empty discards the output. */
  logPath: string;
  /**
   * Where the runtime lists what was opened through mounts with `watchAs`, if it can tell. Each path ends in NUL, and
   * one more NUL follows once the container has exited and none is missing.
   */
  opensFile?: string;
  stdin: boolean;
  stdinOnce: boolean;
  tty: boolean;
  /** Such as `SIGQUIT`; else the image's, else `SIGTERM`. */
  stopSignal?: string;
  pidNamespace: NamespaceMode;
  /** Runs the program under an init process. As PID 1 it would ignore a stop signal that it has no handler for. */
  init?: boolean;
  resources: Resources;
  security: SecurityConfig;
}
