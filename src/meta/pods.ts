import { UserError } from '../errors/errors.js';
import { parseContainerId } from '../kube/container-id.js';
import type { Container, Pod } from '../kube/types.js';
import type { Fetcher, ReadOptions } from './cached.js';

/** Questions about this node's pods, each with its newest status. Answers are copies; an unknown name is an error. */
export class Pods {
  readonly #fetcher: Fetcher<Pod[]>;

  constructor(fetcher: Fetcher<Pod[]>) {
    this.#fetcher = fetcher;
  }

  async list({ filter, ...options }: ReadOptions & { filter?: (pod: Pod) => boolean } = {}): Promise<Pod[]> {
    const { value } = await this.#fetcher.read(options);
    return filter ? value.filter(filter) : value;
  }

  /** A pod that the copy lacks may be new, so the source is asked before it is called unknown. */
  async get(uid: string, options?: ReadOptions): Promise<Pod> {
    const filter = ({ metadata }: Pod): boolean => metadata.uid === uid;
    const [cached] = options?.bypassCache ? [] : await this.list({ filter });
    const pod = cached ?? (await this.list({ filter, bypassCache: true }))[0];
    if (!pod) throw new UserError(`this node has no pod with the UID ${uid}`);
    return pod;
  }

  /** Of a regular or an init container. */
  async containerSpec(uid: string, name: string, options?: ReadOptions): Promise<Container> {
    const { metadata, spec } = await this.get(uid, options);
    const container = [...spec.containers, ...(spec.initContainers ?? [])].find((each) => each.name === name);
    if (!container) throw new UserError(`pod ${metadata.name} has no container ${name}`);
    return container;
  }

  /** The runtime's ID of that container's newest run. */
  async containerId(uid: string, name: string, options?: ReadOptions): Promise<string> {
    const { metadata, status } = await this.get(uid, options);
    const statuses = [...(status?.containerStatuses ?? []), ...(status?.initContainerStatuses ?? [])];
    const id = parseContainerId(statuses.find((each) => each.name === name) ?? {});
    if (!id) throw new UserError(`pod ${metadata.name} has started no container ${name}`);
    return id;
  }
}
