// From the configuration to the images' options, alike for the agent and for `agent image`.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { type Config, type ConfigSources, loadConfig } from '../config/config.js';
import { publishFile, readIfPresent } from '../host/files.js';
import { createLayout } from '../host/layout.js';
import { applyDefaultRegistry } from '../images/reference.js';
import type { DelegatedPulls } from '../images/registry/delegated.js';
import { type ImageStore, type ImageStoreOptions, openImageStore } from '../images/store.js';
import type { ImagePolicy } from '../pod-api/plugin.js';

/** What the last agent on a root folder was started with. */
interface Remembered {
  file?: string;
  runtime: string;
  containerd: string;
}

export function openConfiguredStore(
  { rootDir, images }: Config,
  log: Logger,
  folders: Partial<Pick<ImageStoreOptions, 'folder' | 'kusciaFolder'>> = {},
): Promise<ImageStore> {
  return openImageStore({
    folder: createLayout(rootDir).images,
    kusciaFolder: join(rootDir, 'var/images'),
    registries: images.registries,
    proxy: images.proxy,
    stallMs: images.stallTimeout,
    maxLayerBytes: images.maxLayerSize,
    builtin: images.builtin.map(({ name, entrypoint, cmd, env, workingDir, user }) => ({
      name,
      config: {
        Entrypoint: entrypoint,
        Cmd: cmd,
        Env: env && Object.entries(env).map(([variable, value]) => `${variable}=${value}`),
        WorkingDir: workingDir,
        User: user,
      },
    })),
    log,
    ...folders,
  });
}

/** The policy of a node that is in no domain. Its logins are applied where the pull is made. */
export function createImagePolicy({ images }: Config): ImagePolicy {
  return {
    resolve: (name) => applyDefaultRegistry(name, images.defaultRegistry),
    findLogin: () => undefined,
    whyNotPull: () => undefined,
  };
}

/** For a runtime that pulls by itself. */
export function getDelegatedPulls({ images }: Config): DelegatedPulls {
  return { registries: images.registries, hostsDir: images.containerdHostsDir, maxParallel: images.maxParallelPulls };
}

/** Lets `agent image` act on this node's runtime, with its registries, when it is given only the root folder. */
export function rememberImageSettings({ rootDir, file, runtime }: Config): void {
  const text = JSON.stringify({ file, runtime: runtime.kind, containerd: runtime.containerd } satisfies Remembered);
  try {
    if (readIfPresent(getImageSettingsFile(rootDir)) !== text)
      publishFile(getImageSettingsFile(rootDir), text, { durable: true });
  } catch {
    // It only saves typing. A full disk must not stop the agent that could free it.
  }
}

/** The configuration that `sources` give, or if they name no file, that over what the last agent had. */
export async function loadImageConfig(sources: ConfigSources): Promise<Config> {
  const config = await loadConfig(sources);
  const text = config.file ? undefined : readIfPresent(getImageSettingsFile(config.rootDir));
  if (!text) return config;
  const { file, runtime, containerd }: Remembered = JSON.parse(text);
  return loadConfig({
    flags: { ...sources.flags, '--root-dir': config.rootDir },
    env: { SKIFF_RUNTIME: runtime, SKIFF_CONTAINERD: containerd, ...sources.env },
    file: file && existsSync(file) ? file : undefined,
  });
}

function getImageSettingsFile(rootDir: string): string {
  return join(createLayout(rootDir).state, 'image-settings.json');
}
