import { basename, dirname, resolve } from 'node:path';
import type { Command } from 'commander';
import { loadImageConfig, openConfiguredStore } from '../../agent/image-store.js';
import { prepareRoot } from '../../agent/root.js';
import type { Config } from '../../config/config.js';
import { createLayout } from '../../host/layout.js';
import { consoleSink } from '../../log/console.js';
import { Logs } from '../../log/logs.js';
import { getConfigSources, withExamples, withSettings } from '../command.js';
import type { ImageBackend } from './backend.js';

/** Adds a command with the flags that {@link withImageBackend} reads. `example` is what follows its name. */
export function addSubcommand(image: Command, name: string, summary: string, example: string): Command {
  const command = withSettings(image.command(name).description(summary), '--runtime', '--containerd');
  command.option(
    '--store <dir>',
    "Kuscia's store, ROOT/var/images, which names the node; or a folder to use as a store",
  );
  return withExamples(command, `agent image ${name} ${example}`.trim());
}

/** Runs `work` on the images of the node that the command names. */
export async function withImageBackend(
  command: Command,
  work: (backend: ImageBackend, config: Config) => Promise<void>,
): Promise<void> {
  const { store: given } = command.opts<{ store?: string }>();
  const named = given === undefined ? undefined : resolve(given);
  const sources = getConfigSources(command);
  // Kuscia's scripts name a node by its store.
  const root = named && basename(named) === 'images' && basename(dirname(named)) === 'var' && resolve(named, '../..');
  const config = await loadImageConfig(
    root ? { ...sources, flags: { '--root-dir': root, ...sources.flags } } : sources,
  );

  const logs = new Logs(config.log.level);
  logs.addSink(consoleSink('text'));
  const log = logs.for('images');
  const isApart = named && !root;
  if (!isApart) prepareRoot(createLayout(config.rootDir));
  const store = await openConfiguredStore(config, log, {
    ...(named && { kusciaFolder: named }),
    ...(isApart && { folder: named }),
  });
  const backend =
    config.runtime.kind === 'containerd'
      ? await (await import('./containerd.js')).openContainerdBackend(config, store, log)
      : store;
  try {
    await work(backend, config);
  } finally {
    await backend.close();
  }
}
