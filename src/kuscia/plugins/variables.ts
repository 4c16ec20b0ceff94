import type { Container } from '../../kube/types.js';
import type { ContainerDraft } from '../../pod-api/plugin.js';

/** On this machine a container's own variable wins over a plugin's, as in Kuscia. */
export function addMissingVariables({ env }: ContainerDraft, variables: Map<string, string>): void {
  for (const [name, value] of variables) if (!env.has(name)) env.set(name, value);
}

/** In a forwarded pod the plugin's wins, as in Kuscia. */
export function overrideVariables(container: Container, variables: Map<string, string>): void {
  const own = (container.env ?? []).filter(({ name }) => !variables.has(name));
  // The other cluster would expand `$(NAME)`.
  container.env = [
    ...own,
    ...Array.from(variables, ([name, value]) => ({ name, value: value.replace(/\$(?=[$(])/g, '$$$$') })),
  ];
}
