import { errorMessage } from '../../errors/errors.js';
import { recordDeletedPod } from '../../explain/deleted-pods.js';
import type { PodView } from '../../pod-api/runner.js';
import type { AgentModule, Context } from '../context.js';

/** Keeps the last view of each deleted pod, for `agent why`. */
export function departuresModule({ layout, logs }: Context): AgentModule {
  return {
    name: 'departures',
    inputs: ['pods'],
    start(inputs) {
      const runner = inputs.get('pods');
      const note = (view: PodView): void => {
        try {
          recordDeletedPod(layout, view);
        } catch (error) {
          logs.for('pods').warn(`cannot keep the last state of pod ${view.pod.metadata.name}: ${errorMessage(error)}`);
        }
      };
      const stopListening = runner.onChange((view) => {
        // A dropped pod changes several times while it stops. Only its last view is among the recently dropped.
        if (view.dropped && runner.recentlyDropped()[0]?.status === view.status) note(view);
      });
      return {
        // `agent play` ends as soon as its pods have stopped, before the runner has forgotten them.
        close() {
          stopListening();
          for (const view of runner.list()) if (view.dropped || view.pod.metadata.deletionTimestamp) note(view);
        },
      };
    },
  };
}
