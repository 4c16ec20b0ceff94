import type { Logger } from 'pino';
import type { Layout } from '../host/layout.js';
import type { DnsSettings } from '../pods/config/dns.js';
import type { IsolationGaps, Runtime } from '../runtime/contract.js';
import type { TaskConventions } from './approval/request.js';
import type { ApprovalStore } from './approval/store.js';
import type { DataFolder } from './data/data-folder.js';
import type { SealPaths } from './layout.js';
import type { RelayClient } from './network/client.js';
import type { SealedPodIndex } from './pod-index.js';
import type { ReceiptQueue } from './receipts/queue.js';

export interface SealSettings {
  layout: Layout;
  /** Undefined where pods run in another cluster. */
  runtime?: Pick<Runtime, 'name' | 'info' | 'listSandboxes' | 'isolateNetwork'>;
  conventions?: TaskConventions;
  dns: DnsSettings;
  getNodeIp: () => string;
  log: Logger;
}

/** How pods are confined here, and what that lacks. */
export interface Isolation {
  runtime: string;
  name?: string;
  gaps: IsolationGaps;
}

/** What all of a node's sealed pods share. */
export interface SealDeps extends SealSettings {
  paths: SealPaths;
  approvals: ApprovalStore;
  data: DataFolder;
  relay: RelayClient;
  receipts: ReceiptQueue;
  waiting: SealedPodIndex;
  admitted: SealedPodIndex;
  /** Fails while the runtime does not answer. */
  getIsolation: () => Promise<Isolation>;
}
