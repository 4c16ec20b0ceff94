import { DEFAULT_PERMISSIONS, PERMISSIONS } from '../../deploy/link/permissions.js';
import { bytes, duration, integer, list, listenAddress, oneOf, path, port, scalar, text, yesNo } from '../kinds.js';
import { type Setting, setting } from '../setting.js';

const period = scalar(
  'a duration above zero, such as 30s or 5m',
  (word, place) => duration.read(word, place) || undefined,
  duration.schema,
);
const webSocketUrl = scalar('a URL that starts with ws:// or wss://', (word) =>
  /^wss?:\/\/[^#]*$/i.test(word) && URL.canParse(word) ? word : undefined,
);
/** YAML would round a long number, so it must then be in quotes. */
const clusterId: typeof text = {
  schema: { type: ['string', 'integer'] },
  read: (value, place) => text.read(Number.isSafeInteger(value) ? String(value) : value, place),
};

/** What GitOps and the link use to change a cluster. */
export const deploy = {
  kubeconfig: setting(path, "the credential with which GitOps and the link deploy; never the node's own", {
    flag: '--deploy-kubeconfig <file>',
  }),
  restricted: setting(yesNo, 'that credential has rights in some namespaces only', {
    default: false,
    flag: '--restricted-mode',
  }),
  allowCleartextLogins: setting(yesNo, "send git's and charts' logins, and the link's token, without TLS", {
    default: false,
    flag: '--allow-cleartext-logins',
  }),
  kubectl: setting(text, 'the program that describes objects', {
    default: 'kubectl',
    flag: '--kubernetes-kubectl <path>',
  }),
  clearHelmCache: setting(text, "when Helm's cache is cleared", {
    default: '0 0 * * *',
    flag: '--clear-helm-cache-cron <schedule>',
  }),
  clearHelmHistory: setting(yesNo, "keep only a release's last two revisions", {
    default: false,
    flag: '--clear-helm-history',
  }),
};

export const git = {
  url: setting(text, 'a repository of manifests to follow', { flag: '--git-url <url>' }),
  branch: setting(text, "the branch to follow; else the wanted tag, master or the remote's default", {
    flag: '--git-branch <name>',
  }),
  path: setting(text, 'the folder of manifests in the repository', { default: '.', flag: '--git-path <dir>' }),
  wantedTag: setting(text, 'the tag to follow, if it exists at first and no branch is named', {
    default: 'devops-sync',
    flag: '--git-devops-sync-tag <name>',
  }),
  appliedTag: setting(text, 'the tag that marks the applied commit', {
    default: 'agent-sync',
    flag: '--git-sync-tag <name>',
  }),
  notesRef: setting(text, 'the notes that record each result', {
    default: 'choerodon',
    flag: '--git-notes-ref <name>',
  }),
  user: setting(text, 'the author of that tag and those notes', { default: 'Choerodon', flag: '--git-user <name>' }),
  email: setting(text, "the author's address", { default: 'support@choerodon.io', flag: '--git-email <address>' }),
  sshKey: setting(path, "the private key for the repository's URL", { flag: '--git-ssh-key <file>' }),
  knownHosts: setting(path, 'the only SSH host keys to trust; else the first one seen', {
    flag: '--git-known-hosts <file>',
  }),
  pollInterval: setting(period, 'how often the remote is asked', {
    default: '5m',
    flag: '--git-poll-interval <duration>',
  }),
  timeout: setting(period, 'the limit on each git command', { default: '1m', flag: '--git-timeout <duration>' }),
  maxSize: setting(bytes, 'the limit on the size of a clone', { default: '1Gi', flag: '--git-max-size <size>' }),
  syncInterval: setting(period, 'how often everything is applied again, to repair drift', {
    default: '5m',
    flag: '--sync-interval <duration>',
  }),
  syncAll: setting(yesNo, 'apply everything at each commit, not only what changed', {
    default: false,
    flag: '--sync-all',
  }),
};

export const link = {
  url: setting(webSocketUrl, 'the platform to dial and take commands from', { flag: '--connect <url>' }),
  clusterId: setting(clusterId, "this cluster's ID at the platform", { flag: '--clusterId <id>' }),
  tokenFile: setting(path, "the file that holds the platform's token", { flag: '--token-file <file>' }),
  token: setting(text, 'the token itself, which other users can then see in the process list', {
    flag: '--token <token>',
  }),
  allow: setting(
    list(oneOf(PERMISSIONS)),
    `what the platform may do, of: ${PERMISSIONS.join(', ')}; all but the last two unless given`,
    {
      default: DEFAULT_PERMISSIONS,
      flag: '--allow-commands <kinds>',
    },
  ),
  agentVersion: setting(text, "the version told to the platform; Skiff's unless given", {
    flag: '--agent-version <text>',
  }),
  platformId: setting(text, "the choerodon.io/test label of this platform's tests", { flag: '--choerodon-id <id>' }),
  healthyPort: setting(port, 'also serve /healthy and /env_status on this port, at every address', {
    flag: '--healthy-listen <port>',
  }),
  debugListen: setting(listenAddress, 'also serve all of the health port here', { flag: '--listen <address>' }),
  statusInterval: setting(period, 'how often the platform is invited to ask for the state of its objects', {
    default: '1m',
    flag: '--status-sync-interval <duration>',
  }),
  maxMessageLength: setting(integer(1024), 'packets to the platform must be shorter than this, in bytes', {
    default: 131_072,
    flag: '--max-websocket-message-length <bytes>',
  }),
  maxJobLogLength: setting(integer(1), "how much of the end of a Job's log is sent, in bytes", {
    default: 102_400,
    flag: '--max-job-log-length <bytes>',
  }),
  concurrent: {
    pod: concurrent('pod', 'Pods are reported', 1),
    deployment: concurrent('deployment', 'Deployments are reported', 1),
    replicaset: concurrent('replicaset', 'ReplicaSets are reported', 1),
    job: concurrent('job', 'Jobs are reported', 3),
    service: concurrent('service', 'Services are reported', 1),
    ingress: concurrent('ingress', 'Ingresses are reported', 1),
    configmap: concurrent('configmap', 'ConfigMaps are reported', 1),
    secret: concurrent('secret', 'Secrets are reported', 1),
    endpoint: concurrent('endpoint', 'objects of each other kind are reported', 5),
    c7nhelmrelease: concurrent('c7nhelmrelease', 'C7NHelmReleases are worked on', 1),
  },
};

export const audit = {
  policy: setting(path, 'a Polaris configuration: checks, severities and exemptions', {
    flag: '--polaris-file <file>',
  }),
};

function concurrent(name: string, what: string, preset: number): Setting<number> {
  return setting(integer(1), `how many ${what} at once`, {
    default: preset,
    flag: `--concurrent-${name}-syncs <count>`,
  });
}
