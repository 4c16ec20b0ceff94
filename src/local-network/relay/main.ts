// The local network's relay. Usage: local-relay.js FOLDER
import { join } from 'node:path';
import { runRelay } from '../../relay/server.js';
import type { RoutingTable } from '../protocol.js';
import { Network } from './network.js';
import { LocalPod } from './pod.js';

await runRelay<LocalPod, RoutingTable>((folder, pods) => {
  const network = new Network(join(folder, 'table.json'), (address) => {
    for (const pod of pods.values()) if (pod.rules?.podIp === address) return pod;
    return undefined;
  });
  return {
    createPod: (uid, podFolder) => new LocalPod(uid, podFolder, network),
    answer: (table) => network.setTable(table),
  };
});
