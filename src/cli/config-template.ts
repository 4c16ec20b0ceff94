import { mkdirSync, readFileSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { claimRoot } from '../agent/root.js';
import { type ConfigSources, loadConfig } from '../config/config.js';
import { errorMessage, UsageError } from '../errors/errors.js';
import { publishFile } from '../host/files.js';
import { createLayout } from '../host/layout.js';

/**
 * Copies a template over the configuration file (`--config`, or else one in the state folder), and returns that file.
 * A template with a fault, or a root folder that another agent runs on, leaves the file as it was.
 */
export async function installTemplate(template: string, sources: ConfigSources): Promise<string> {
  const layout = createLayout((await loadConfig({ ...sources, file: template })).rootDir);
  const target = resolve(sources.file || sources.env?.SKIFF_CONFIG || join(layout.state, 'config.yaml'));
  const lock = await claimRoot(layout);
  try {
    mkdirSync(dirname(target), { recursive: true });
    publishFile(target, readFileSync(template));
    return target;
  } catch (cause) {
    throw new UsageError(`cannot copy the template ${template} to ${target}: ${errorMessage(cause)}`, { cause });
  } finally {
    lock.release();
  }
}
