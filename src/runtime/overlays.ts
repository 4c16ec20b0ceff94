import { mkdirSync, mkdtempSync } from 'node:fs';
import { join } from 'node:path';
import { isMountPoint } from '../host/mounts.js';
import { runNative } from '../host/native.js';
import { nativeProgram } from '../host/package.js';
import type { Overlays } from './config.js';

/** These keep every file in the upper folder whole. A kernel that lacks one of them lacks the feature too. */
const WHOLE_FILES = [',index=off,redirect_dir=off,metacopy=off', ',index=off,redirect_dir=off', ''];

/** The options to try, in order. Unless it is volatile, unmounting an overlay waits for the whole disk to be written. */
export function listOverlayOptions(inUserNamespace: boolean): string[] {
  const choices = inUserNamespace ? [',userxattr'] : WHOLE_FILES;
  return [`${choices[0]},volatile`, ...choices];
}

/** BASE, SUBPATH, UPPER and WORK, as the keeper takes them. A volatile overlay cannot use a work folder twice. */
export function prepareOverlay({ lower, upper, scratch }: Overlays['list'][number]): string[] {
  return [lower.hostPath, lower.subPath ?? '', upper, mkdtempSync(join(scratch, 'work-'))];
}

/** Mounts those that are not yet mounted in the agent's own mount namespace. It takes root. */
export async function mountOverlays({ folder, list }: Overlays): Promise<void> {
  for (const [index, overlay] of list.entries()) {
    const target = join(folder, String(index));
    mkdirSync(target, { recursive: true, mode: 0o700 });
    if (isMountPoint(target)) continue;
    const command = ['mount-overlay', ...prepareOverlay(overlay), target, ...listOverlayOptions(false)];
    await runNative([nativeProgram('keeper'), ...command]);
  }
}
