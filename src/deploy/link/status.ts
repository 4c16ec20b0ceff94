// The two pages by which Choerodon's charts and operators check an agent. This file loads nothing.

export interface LinkStatus {
  /** Whether the platform's `agent_init` has been carried out on the present connection. */
  initialised: boolean;
  /** The environments that are kept in sync. */
  namespaces: string[];
}

export function renderHealth(link: LinkStatus | undefined): { status: number; text: string } {
  return link?.initialised ? { status: 200, text: 'healthy' } : { status: 503, text: 'unhealthy' };
}

export function renderEnvStatus(link: LinkStatus | undefined): { status: number; text: string } {
  const { initialised = false, namespaces = [] } = link ?? {};
  const lines = [
    '',
    `${'='.repeat(30)}status Info${'='.repeat(30)}`,
    `Initialized flag:${initialised}`,
    `GitRunning flag:${initialised || namespaces.length > 0}`,
    `Synchronized env:${namespaces.map((namespace) => `${namespace} `).join('')}`,
    '='.repeat(71),
  ];
  return { status: 200, text: `${lines.join('\n')}\n` };
}
