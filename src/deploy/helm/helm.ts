import { mkdirSync, mkdtempSync, readdirSync, rmSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { join } from 'node:path';
import { errorMessage, UserError } from '../../errors/errors.js';
import { publishFile } from '../../host/files.js';
import { packageFile } from '../../host/package.js';
import { isAtLeast } from '../../host/version.js';
import { Semaphore } from '../../time/semaphore.js';
import { computeDigest } from '../digest.js';
import { runTool, type ToolOptions } from '../program.js';
import { STAMP_VARIABLE, type Stamp } from './post-render.js';
import type { ChartLogin, ReleaseRequest } from './request.js';

export interface HelmOptions {
  /** Holds all that helm writes. */
  folder: string;
  kubeconfig: string;
  signal: AbortSignal;
}

export interface Rendering {
  stamp: Stamp;
  /** YAML. */
  values: string;
  /** Lays `values` over those that the release was given before. */
  reuseValues: boolean;
  /** Ends helm, which then marks the release as failed. */
  signal: AbortSignal;
}

/** The chart could not be had, so nothing in the cluster was touched. */
export class ChartUnavailable extends UserError {
  override readonly name = 'ChartUnavailable';
}

/** Helm gives each hook five minutes, and a release may have several. */
export const TIMEOUT_MS = 30 * 60_000;
const DOWNLOAD_TIMEOUT_MS = 5 * 60_000;
const PLUGIN = 'skiff-labels';

/** The helm program, version 3.13 or later. Callers give flags as `--name=value`, and names after `--`. */
export class Helm {
  readonly #options: HelmOptions;
  /** Downloads share the cache, with each other and with its clearing. */
  readonly #cache = new Semaphore(1);
  #version: string | undefined;

  constructor(options: HelmOptions) {
    this.#options = options;
    rmSync(this.#path('work'), { recursive: true, force: true });
    for (const name of ['work', `plugins/${PLUGIN}`]) mkdirSync(this.#path(name), { recursive: true, mode: 0o700 });
    // Helm 4 takes a post-renderer only as a plugin. It fills in the variables after it has split the command.
    const platformCommand = [{ command: '$SKIFF_NODE', args: ['$SKIFF_AGENT', 'post-render'] }];
    const plugin = { apiVersion: 'v1', type: 'postrenderer/v1', name: PLUGIN, version: '1.0.0', runtime: 'subprocess' };
    const manifest = JSON.stringify({ ...plugin, runtimeConfig: { platformCommand } });
    publishFile(this.#path(`plugins/${PLUGIN}/plugin.yaml`), manifest);
  }

  async run(args: string[], options: Partial<ToolOptions> = {}): Promise<string> {
    await this.#checkVersion();
    return this.#run(args, options);
  }

  async #run(args: string[], options: Partial<ToolOptions> = {}): Promise<string> {
    const { folder, kubeconfig, signal } = this.#options;
    const env = {
      HOME: folder,
      TMPDIR: this.#path('work'),
      KUBECONFIG: kubeconfig,
      HELM_CACHE_HOME: this.#path('cache'),
      ...options.env,
    };
    return (await runTool('helm', args, { timeoutMs: TIMEOUT_MS, signal, ...options, env })).toString();
  }

  /** Runs a command that writes a release's objects. With `rendering`, they are rendered anew. */
  async write([command = '', ...args]: string[], rendering?: Rendering): Promise<string> {
    const version = await this.#checkVersion();
    const isHelm3 = !isAtLeast(version, 4, 0);
    // Helm 4's own default, server-side apply, fails on a workload that has been scaled.
    const flags = isHelm3 ? [] : ['--server-side=false'];
    if (!rendering) return this.run([command, ...flags, ...args]);

    // `--reuse-values` also keeps the old chart's defaults, such as its image tag. Helm 3.13 has nothing better.
    const reuse = isAtLeast(version, 3, 14) ? '--reset-then-reuse-values' : '--reuse-values';
    flags.push(rendering.reuseValues ? reuse : '--reset-values');
    const agent = packageFile('dist/agent.js');
    const renderer = isHelm3 ? [process.execPath, agent, 'post-render'] : [PLUGIN];
    flags.push('--values=-', ...renderer.map((word, index) => `--post-renderer${index ? '-args' : ''}=${word}`));
    const env = {
      [STAMP_VARIABLE]: JSON.stringify(rendering.stamp),
      ...(!isHelm3 && { HELM_PLUGINS: this.#path('plugins'), SKIFF_NODE: process.execPath, SKIFF_AGENT: agent }),
    };
    return this.run([command, ...flags, ...args], { env, input: rendering.values, signal: rendering.signal });
  }

  /** Downloads a chart, and lends its archive to `work`. */
  async withChart<T>(
    request: ReleaseRequest,
    login: ChartLogin | undefined,
    work: (archive: string) => Promise<T>,
  ): Promise<T> {
    const folder = mkdtempSync(this.#path('work/chart-'));
    try {
      return await work(await this.#cache.take(() => this.#download(request, login, folder)));
    } finally {
      await rm(folder, { recursive: true, force: true });
    }
  }

  clearCache(): Promise<void> {
    return this.#cache.take(() => rm(this.#path('cache'), { recursive: true, force: true }));
  }

  async #download(request: ReleaseRequest, login: ChartLogin | undefined, folder: string): Promise<string> {
    const { repoUrl, chartName, chartVersion } = request;
    const url = URL.canParse(repoUrl) ? new URL(repoUrl) : undefined;
    if (!url || !/^https?:$/.test(url.protocol) || url.username || url.password) {
      throw new UserError('repoUrl must start with http:// or https://, and hold no login');
    }
    const repository = computeDigest(url.href);
    const env = { HELM_REPOSITORY_CONFIG: join(folder, 'config/repositories.yaml') };
    const options = { env, timeoutMs: DOWNLOAD_TIMEOUT_MS };
    const user = login?.userName ? [`--username=${login.userName}`, '--password-stdin'] : [];
    const wanted = [`--version=${chartVersion}`, `--destination=${folder}`, '--', `${repository}/${chartName}`];
    try {
      await this.run(['repo', 'add', ...user, '--', repository, url.href], { ...options, input: login?.password });
      await this.run(['pull', ...wanted], options);
    } catch (error) {
      this.#options.signal.throwIfAborted();
      throw new ChartUnavailable(
        `cannot get the chart ${chartName} ${chartVersion} from ${url.href}: ${errorMessage(error)}`,
      );
    }
    const archive = readdirSync(folder).find((name) => name !== 'config');
    return join(folder, archive ?? '');
  }

  /** `get metadata` and `--dry-run=server` came with 3.13. An older helm is asked again, as it may have been replaced. */
  async #checkVersion(): Promise<string> {
    const version = this.#version ?? (await this.#run(['version', '--short'])).trim();
    if (isAtLeast(version, 3, 13)) return (this.#version = version);
    throw new UserError(`helm ${version} is too old; install Helm 3.13 or later`);
  }

  #path(name: string): string {
    return join(this.#options.folder, name);
  }
}
