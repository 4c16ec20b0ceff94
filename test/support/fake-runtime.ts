// A `Runtime` in memory, whose containers end when a test says so and whose calls can be made to fail or hang.
import { RuntimeError } from '../../src/runtime/contract.js';

export class FakeRuntime {
  name = 'fake';
  sandboxes = [];
  containers = [];
  /** Each call that changed something, as `start main`. */
  calls: string[] = [];
  /** By tag. An image that is not listed has its tag for an ID. */
  imageIds: Record<string, string> = {};
  images = {
    inspect: async (name) => ({ id: this.imageIds[name] ?? name, tags: [name], digests: [], sizeBytes: 0, config: {} }),
    mayUse: () => true,
  };
  #listeners = new Set<(change: object) => void>();
  #scripts = new Map<string, (perform: () => unknown) => unknown>();
  #lastId = 0;

  /** Has `script` stand in for the next call of that name. It is given the real call, to make or not. */
  once(call: string, script: (perform: () => unknown) => unknown) {
    this.#scripts.set(call, script);
  }

  /** Ends the running container of that name. */
  exit(name: string, exitCode: number) {
    this.#end(
      this.containers.find((each) => each.name === name && each.state.is === 'running'),
      exitCode,
    );
  }

  /** As a reboot does. */
  loseEverything() {
    this.sandboxes = [];
    this.containers = [];
  }

  listSandboxes = (uid) => this.#script('list', () => this.sandboxes.filter(({ pod }) => !uid || pod.uid === uid));
  listContainers = async (uid) => structuredClone(this.containers.filter(({ podUid }) => !uid || podUid === uid));

  runSandbox = (config) =>
    this.#call('run sandbox', () => {
      const sandbox = { ...config, id: `sandbox-${++this.#lastId}`, ready: true, ips: [] };
      this.sandboxes.push(sandbox);
      return sandbox;
    });

  removeSandbox = (id) =>
    this.#call('remove sandbox', () => {
      this.sandboxes = this.sandboxes.filter((each) => each.id !== id);
      this.containers = this.containers.filter(({ sandboxId }) => sandboxId !== id);
    });

  createContainer = (sandboxId, config, { pod }) =>
    this.#call(`create ${config.name}`, () => {
      const id = `container-${++this.#lastId}`;
      const image = { imageId: config.image, imageRef: config.image };
      this.containers.push({ ...config, ...image, id, sandboxId, podUid: pod.uid, state: { is: 'created' } });
      return id;
    });

  startContainer = (id) =>
    this.#call(`start ${this.#find(id).name}`, () => {
      if (this.#find(id).state.is !== 'created') throw new RuntimeError('WrongState', 'it was started before');
      this.#find(id).state = { is: 'running', startedAt: Date.now() };
    });

  updateResources = (id, resources) =>
    this.#call(`resize ${this.#find(id).name}`, () => Object.assign(this.#find(id), { resources }));

  updateSandboxResources = (id, resources) =>
    this.#call(`limit sandbox to ${resources.memoryLimitBytes}`, () =>
      Object.assign(
        this.sandboxes.find((each) => each.id === id),
        { resources },
      ),
    );

  stats = async () => this.containers.map(({ id, usedBytes = 0 }) => ({ id, memory: { workingSetBytes: usedBytes } }));

  stopContainer = (id) => this.#call(`stop ${this.#find(id).name}`, () => this.#end(this.#find(id), 143));

  async removeContainer(id) {
    this.containers = this.containers.filter((each) => each.id !== id);
  }

  onChange(listener) {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  #find(id) {
    return this.containers.find((each) => each.id === id);
  }

  #end(container, exitCode) {
    const reason = exitCode === 0 ? 'Completed' : 'Error';
    container.state = { ...container.state, is: 'exited', finishedAt: Date.now(), exitCode, reason };
    for (const listener of this.#listeners) listener({ podUid: container.podUid });
  }

  #call(name: string, perform: () => unknown) {
    return this.#script(name, () => {
      const result = perform();
      this.calls.push(name);
      return result;
    });
  }

  async #script(name: string, perform: () => unknown) {
    const script = this.#scripts.get(name);
    this.#scripts.delete(name);
    return script ? script(perform) : perform();
  }
}
