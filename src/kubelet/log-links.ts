import { existsSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { hasCode } from '../errors/errors.js';
import { listIfPresent } from '../host/files.js';
import type { Layout } from '../host/layout.js';
import type { PodView } from '../pod-api/runner.js';
import { getLogDirectory } from '../pods/logs/folders.js';

/** kubelet's, whatever its settings. */
const LOG_LINKS_FOLDER = '/var/log/containers';
const MAX_FILE_NAME_LENGTH = 255;

/** The links from whose names log collectors learn a log's pod, namespace, container and container ID. */
export class LogLinks {
  readonly #layout: Layout;
  readonly #made = new Set<string>();

  constructor(layout: Layout) {
    this.#layout = layout;
    mkdirSync(LOG_LINKS_FOLDER, { recursive: true, mode: 0o755 });
  }

  add(view: PodView): void {
    for (const [name, log] of this.#list(view)) {
      if (this.#made.has(name) || !existsSync(log)) continue;
      try {
        symlinkSync(log, join(LOG_LINKS_FOLDER, name));
      } catch (error) {
        if (!hasCode(error, 'EEXIST')) throw error;
      }
      this.#made.add(name);
    }
  }

  /** Removes the links whose logs are gone. Those of `active` pods stay: a log is absent for a moment in a rotation. */
  sweep(active: PodView[]): void {
    const kept = new Map(active.flatMap((view) => this.#list(view)));
    for (const name of listIfPresent(LOG_LINKS_FOLDER)) {
      if (kept.has(name)) continue;
      this.#made.delete(name);
      if (name.endsWith('.log') && !existsSync(join(LOG_LINKS_FOLDER, name))) rmSync(join(LOG_LINKS_FOLDER, name));
    }
  }

  /** Each link's name and log. A run may end before any status has shown it, so the previous one is listed too. */
  #list({ pod, runs = {} }: PodView): [string, string][] {
    return Object.entries(runs).flatMap(([container, { id, attempt, previous }]) => {
      const link = (runId: string, count: number): [string, string] => {
        const stem = `${pod.metadata.name}_${pod.metadata.namespace}_${container}-${runId}`;
        return [
          `${stem.slice(0, MAX_FILE_NAME_LENGTH - '.log'.length)}.log`,
          join(getLogDirectory(this.#layout, pod), container, `${count}.log`),
        ];
      };
      return [link(id, attempt), ...(previous ? [link(previous.id, attempt - 1)] : [])];
    });
  }
}
