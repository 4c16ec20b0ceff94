// The seal's relay. Usage: relay.js FOLDER
import { runRelay } from '../../../relay/server.js';
import type { UsageQuery } from '../protocol.js';
import { SealedNetwork } from './pod.js';

await runRelay<SealedNetwork, UsageQuery>((_folder, pods) => {
  // A crash leaves the counters marked as incomplete.
  process.on('exit', (code) => {
    if (code === 0) for (const pod of pods.values()) pod.usage.settle();
  });
  return {
    createPod: (uid, folder, isNew) => new SealedNetwork(uid, folder, isNew),
    answer: ({ podUid }) => pods.get(podUid)?.usage.read(),
  };
});
