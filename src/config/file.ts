// Loads the YAML library: import it only when there is a file.
import { readFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { messageOf, UsageError, UserError } from '../errors/errors.js';
import { type FieldPath, fieldName, parseYaml, type YamlDocument } from '../kube/yaml.js';
import { BadValue } from './kinds.js';
import { type Layer, sections } from './sections.js';
import { readLayer } from './setting.js';

export interface ConfigFile {
  /** The strongest first. */
  layers: Layer[];
}

/** Reads a configuration file. Every fault is a {@link UsageError}, since starting again cannot mend it. */
export async function readConfigFile(file: string): Promise<ConfigFile> {
  try {
    const [document, extra] = parseYaml(readFileSync(file), file);
    if (extra) throw new UserError(`${extra.locate()}: a second document; the configuration must be one`);
    if (!document) return { layers: [] };
    return { layers: [settingsAt([], document.value, document, file)] };
  } catch (cause) {
    if (cause instanceof UserError) throw new UsageError(cause.message, { cause });
    throw new UsageError(`cannot read the configuration ${file}: ${messageOf(cause)}`, { cause });
  }
}

/** Checks Skiff's own settings, which are `value`, at `path` in the document. */
function settingsAt(path: FieldPath, value: unknown, document: YamlDocument, file: string): Layer {
  try {
    return readLayer(sections, value, { path, folder: dirname(file) });
  } catch (error) {
    if (!(error instanceof BadValue)) throw error;
    throw new UserError(`${document.locate(error.path)}: ${fieldName(error.path) || 'the file'} ${error.message}`);
  }
}
