import type { ProtoGrpcType } from '#proto/containerd-events.js';
import { loadDefinitions } from '../../net/protos.js';
import type { CriClient } from '../cri/client.js';

type Package = ProtoGrpcType['containerd']['services']['events']['v1'];

/**
 * - `exiting`: the main process has ended. CRI says so only once containerd has drained its output.
 * - `changed`: CRI may already tell more than it did.
 */
export type Hint = 'exiting' | 'changed';

/** Tells of any owner's sandboxes and containers until the stream ends. */
export type FollowEvents = (
  listener: (id: string, hint: Hint) => void,
  signal: AbortSignal,
) => Promise<'ended' | 'unimplemented'>;

const filters = ['exit', 'delete', 'oom'].map((topic) => `namespace==k8s.io,topic=="/tasks/${topic}"`);

/** containerd's own events come first. CRI's are missing from 1.6, and 1.7 gives each of them to one subscriber only. */
export function createEventFollower(client: CriClient): FollowEvents {
  const definitions = loadDefinitions('containerd-events.proto');
  const { Subscribe } = definitions['containerd.services.events.v1.Events'] as unknown as Package['Events']['service'];
  const TaskEvent = definitions['containerd.services.events.v1.TaskEvent'] as Package['TaskEvent'];
  const TaskExit = definitions['containerd.services.events.v1.TaskExit'] as Package['TaskExit'];
  const { GetContainerEvents } = client.methods;

  return async (listener, signal) => {
    const outcome = await client.follow(
      Subscribe,
      { filters },
      ({ topic, event }) => {
        if (!event) return;
        const { containerId } = TaskEvent.deserialize(event.value);
        if (topic === '/tasks/oom') listener(containerId, 'changed');
        else if (topic === '/tasks/delete' || TaskExit.deserialize(event.value).id === containerId) {
          listener(containerId, 'exiting');
        }
      },
      signal,
    );
    if (outcome !== 'unimplemented') return 'ended';
    const last = await client.follow(
      GetContainerEvents,
      {},
      ({ containerId }) => listener(containerId, 'changed'),
      signal,
    );
    // CRI-O completes the stream at once unless enable_pod_events is set.
    return last === 'broken' ? 'ended' : 'unimplemented';
  };
}
