import { chmodSync, mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { ContainerDraft, Plugin, PluginContext } from '../plugin.js';
import type { MemoryArea } from '../volumes/memory-area.js';

/** Lets each plugin change the draft's variables and mounts. Each has a scratch folder of its own, empty at first. */
export async function amendContainer(
  draft: Omit<ContainerDraft, 'scratchFolder'>,
  context: PluginContext,
  plugins: Plugin[],
  memory: MemoryArea,
): Promise<void> {
  for (const plugin of plugins) {
    if (!plugin.amendContainer) continue;
    const folder = join(await memory.folderOf(context.pod.metadata.uid), 'scratch', draft.container.name, plugin.name);
    let isMade = false;
    const scratchFolder = (): string => {
      if (!isMade) {
        rmSync(folder, { recursive: true, force: true });
        mkdirSync(folder, { recursive: true, mode: 0o700 });
        chmodSync(folder, 0o755);
        isMade = true;
      }
      return folder;
    };
    await plugin.amendContainer({ ...draft, scratchFolder }, context);
  }
}
