import { Fault } from './values.js';

/** What all the templates of one pod may use together, in all its containers and mounts. */
const POD_LIMITS = {
  files: 4000,
  templateBytes: 4 << 20,
  outputBytes: 32 << 20,
  /** Rendering holds the event loop. A step is one word, operand, JSON value or escape, or 256 bytes copied. */
  steps: 1_000_000,
};

type Resource = keyof typeof POD_LIMITS;
type Amounts = Record<Resource, number>;

const OVERRUNS: Record<Resource, string> = {
  files: `templates pass the limit of ${POD_LIMITS.files} files`,
  templateBytes: `templates pass the limit of ${POD_LIMITS.templateBytes >> 20} MiB`,
  outputBytes: `output passes the limit of ${POD_LIMITS.outputBytes >> 20} MiB`,
  steps: `rendering takes more than the limit of ${POD_LIMITS.steps} steps`,
};

/** Takes an amount from the budget before it is used. Fails with a {@link Fault}, and takes nothing, if too little is left. */
export type Spend = (resource: Resource, amount: number) => void;

/** One pod's allowance. */
export class Budget {
  readonly #left: Amounts = { ...POD_LIMITS };
  readonly #spent = new Map<string, Amounts>();

  /** Begins a container's rendering. It replaces the container's last one, whose share is given back. */
  open(container: string): Spend {
    for (const [resource, amount] of Object.entries(this.#spent.get(container) ?? {})) {
      this.#left[resource as Resource] += amount;
    }
    const spent: Amounts = { files: 0, templateBytes: 0, outputBytes: 0, steps: 0 };
    this.#spent.set(container, spent);
    return (resource, amount) => {
      if (amount > this.#left[resource]) throw new Fault(`the pod's ${OVERRUNS[resource]}, counting every mount`);
      this.#left[resource] -= amount;
      spent[resource] += amount;
    };
  }
}
