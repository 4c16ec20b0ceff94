import { existsSync } from 'node:fs';
import { createInterface } from 'node:readline';
import type { Duplex } from 'node:stream';
import type { Logger } from 'pino';
import { errorMessage, UserError } from '../../errors/errors.js';
import type { Pod, PodStatus } from '../../kube/types.js';
import type { PodRunner } from '../../pod-api/runner.js';
import {
  absentSource,
  type PodEvent,
  type PodListener,
  type PodObjects,
  type PodSource,
} from '../../pod-api/source.js';
import type { Declared } from './declared.js';
import type { DetachedPlays } from './detached.js';
import { getDetachedFolder, type PlayEvent, type PlayRequest } from './play-protocol.js';
import type { RunningPlay, RunningPlayOptions } from './running-play.js';

/** Set for a node that `agent play` has started, and not `agent run`. */
export type PlayHost =
  /** It lives as long as the play of this process, and takes no other. */
  | { pid: number }
  /** It lives as long as it has plays. */
  | { onIdle(): void };

export interface PlaySourceOptions extends RunningPlayOptions {
  log: Logger;
  host?: PlayHost;
}

/** Serves `agent play`. Every play makes new pods, and only those of a detached one outlive the node. */
export class PlaySource implements PodSource {
  readonly name = 'play';
  readonly #runner: PodRunner;
  readonly #options: PlaySourceOptions;
  readonly #listener: PodListener;
  readonly #plays = new Set<RunningPlay>();
  #detached: DetachedPlays | undefined;
  #callers = 0;
  #isClosed = false;

  /** Drops whatever an earlier agent's plays have left. */
  constructor(runner: PodRunner, options: PlaySourceOptions) {
    this.#runner = runner;
    this.#options = options;
    this.#listener = runner.connect(this);
    this.#listener.replace([]);
  }

  /** What is wrong with detached plays at this moment. */
  get faults(): readonly string[] {
    return this.detachedSource?.faults ?? [];
  }

  /** Undefined until there has been a detached play. */
  get detachedSource(): DetachedPlays['source'] | undefined {
    return this.#detached?.source;
  }

  /** Takes up the detached plays of earlier nodes. */
  async resume(): Promise<void> {
    if (existsSync(getDetachedFolder(this.#options.layout))) await (await this.#loadDetached()).follow();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    for (const play of this.#plays) play.abandon();
    await this.#detached?.close();
  }

  checkCaller(pid: number): void {
    const { host } = this.#options;
    if (!host || !('pid' in host) || host.pid === pid) return;
    throw new UserError(
      `another "agent play" (process ${host.pid}) is using this root folder; ` +
        'wait for it, use another --root-dir, or start "agent run", which takes any number of plays',
    );
  }

  /** Answers one caller's request. */
  async serve(socket: Duplex): Promise<void> {
    const tell = (news: PlayEvent): unknown => socket.writable && socket.write(`${JSON.stringify(news)}\n`);
    const lines = createInterface({ input: socket }).on('error', () => {});
    const hungUp = new Promise<undefined>((resolve) =>
      socket.once('end', resolve).once('close', () => resolve(undefined)),
    );
    this.#callers += 1;
    try {
      const line = await Promise.race([new Promise<string>((resolve) => lines.once('line', resolve)), hungUp]);
      const request: PlayRequest | undefined = line && JSON.parse(line);
      if (request?.action === 'run') await this.#run(request.objects, tell, hungUp);
      else if (request) tell({ keys: await this.#changeDetached(request), isEnding: this.#isLastCaller() });
    } catch (error) {
      tell({ error: errorMessage(error) });
    }
    const { host } = this.#options;
    const isEnding = this.#isLastCaller();
    this.#callers -= 1;
    socket.end(() => isEnding && host && 'onIdle' in host && host.onIdle());
  }

  openObjects(pod: Pod, onChange: () => void): PodObjects {
    return (
      this.#findPlay(pod)?.objects.openObjects(pod, onChange) ?? absentSource(this.name).openObjects(pod, onChange)
    );
  }

  report(pod: Pod, status: PodStatus): void {
    this.#findPlay(pod)?.report(pod.metadata.uid, status);
  }

  record(pod: Pod, event: PodEvent): void {
    this.#findPlay(pod)?.tell({ uid: pod.metadata.uid, event });
  }

  finishDeletion(pod: Pod): void {
    this.#findPlay(pod)?.finishDeletion(pod.metadata.uid);
  }

  async #run(objects: Declared[], tell: (news: PlayEvent) => void, hungUp: Promise<unknown>): Promise<void> {
    const { RunningPlay } = await import('./running-play.js');
    if (this.#isClosed) return;
    const play = new RunningPlay(objects, this.#listener, tell, this.#options);
    this.#plays.add(play);
    void hungUp.then(() => play.stop());
    await play.run().finally(() => this.#plays.delete(play));
  }

  async #changeDetached(request: Exclude<PlayRequest, { action: 'run' }>): Promise<string[]> {
    const detached = await this.#loadDetached();
    if (request.action === 'down') return detached.remove(request.keys);
    if (request.action !== 'detach') throw new UserError('this command is of another release than the running agent');
    await detached.add(request.objects, request.id, request.replaces);
    return request.objects.map(({ key }) => key);
  }

  async #loadDetached(): Promise<DetachedPlays> {
    const { DetachedPlays } = await import('./detached.js');
    if (this.#isClosed) throw new UserError('the agent is stopping');
    this.#detached ??= new DetachedPlays(this.#runner, {
      ...this.#options,
      folder: getDetachedFolder(this.#options.layout),
    });
    return this.#detached;
  }

  #isLastCaller(): boolean {
    const { host } = this.#options;
    return host !== undefined && 'onIdle' in host && this.#callers === 1 && this.#detached?.isEmpty !== false;
  }

  #findPlay({ metadata }: Pod): RunningPlay | undefined {
    return [...this.#plays].find((play) => play.has(metadata.uid));
  }
}
