import { parseQuantity, wholeValue } from '../../kube/quantity.js';
import type { Container } from '../../kube/types.js';
import type { Plugin } from '../../pod-api/plugin.js';
import type { NodeFacts } from '../../pod-api/runner.js';
import { addMissingVariables, overrideVariables } from './variables.js';

export interface EnvImportSettings {
  usePodLabels: boolean;
  /** An entry applies where all its selectors match. */
  envList: { envs: { name: string; value: string }[]; selectors: { key: string; value: string }[] }[];
}

type Labels = Record<string, string> | null | undefined;

/** The share of the node that a container without a limit is told to use. */
const UNLIMITED_SHARE = 0.8;

/** Gives containers the operator's variables, and their limits in the form that SecretFlow's engines read. */
export function envImport({ usePodLabels, envList }: EnvImportSettings): Plugin {
  const collectVariables = (container: Container, node: NodeFacts, labelSets: Labels[]): Map<string, string> => {
    const chosen = envList.filter(({ selectors }) =>
      selectors.every(({ key, value }) => labelSets.some((labels) => (labels?.[key] ?? '') === value)),
    );
    const imported = chosen.flatMap(({ envs }) => envs.map(({ name, value }) => [name, value] as const));
    return new Map([...imported, ...listLimitVariables(container, node)]);
  };
  return {
    name: 'env-import',
    amendContainer(draft, { pod, node }) {
      const labelSets = [draft.image.config.Labels, ...(usePodLabels ? [pod.metadata.labels] : [])];
      addMissingVariables(draft, collectVariables(draft.container, node, labelSets));
    },
    amendForwardedPod({ pod: { spec } }, { pod, node }) {
      for (const container of spec.containers) {
        overrideVariables(container, collectVariables(container, node, [pod.metadata.labels]));
      }
    },
  };
}

function listLimitVariables({ resources }: Container, { allocatable }: NodeFacts): [string, string][] {
  const cores = wholeValue(resources?.limits?.cpu ?? 0);
  const bytes = parseQuantity(resources?.limits?.memory ?? 0) || (allocatable.memory ?? 0) * UNLIMITED_SHARE;
  return [
    ['CONTAINER_CPU_LIMIT', cores ? String(cores) : (Math.ceil(allocatable.cpu ?? 0) * UNLIMITED_SHARE).toFixed(2)],
    ['CONTAINER_MEM_LIMIT', `${Math.floor(bytes / 2 ** 20)}Mi`],
  ];
}
