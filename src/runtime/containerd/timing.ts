/** How long the runtime may take, and how often it is asked unprompted. */
export interface Timing {
  /** For a call that only reads. */
  readMs: number;
  /** For a call that makes, starts or removes something; kubelet allows as much. */
  actionMs: number;
  /** How long a list of all pods waits for one container's status before it goes on without it. */
  stragglerMs: number;
  /** Between the lists that catch lost events. */
  relistMs: number;
  /** The same, while events cannot be relied on. */
  urgentRelistMs: number;
  /** How long CRI may call a container running after its process has ended. */
  lostExitMs: number;
  /** How long closing waits for the starts that are under way. It must fit in the time that the agent has to stop. */
  closeMs: number;
}

export const DEFAULT_TIMING: Timing = {
  readMs: 15_000,
  actionMs: 120_000,
  stragglerMs: 5000,
  relistMs: 10_000,
  urgentRelistMs: 1000,
  lostExitMs: 30_000,
  closeMs: 1200,
};
