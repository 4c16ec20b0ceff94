// Loads the YAML library: import it only when there is a file.
import { readFileSync } from 'node:fs';
import { basename, dirname } from 'node:path';
import { errorMessage, UsageError, UserError } from '../errors/errors.js';
import { fieldName, parseYaml, type YamlDocument } from '../kube/yaml.js';
import type { DomainSettings } from '../kuscia/settings.js';
import { InvalidValueError } from './kinds.js';
import type { KusciaSource } from './kuscia/read.js';
import { type Layer, sections } from './sections.js';
import { readLayer } from './setting.js';

export interface ConfigFile {
  /** The strongest first. */
  layers: Layer[];
  /** Set by a kuscia.yaml, which turns domain mode on. */
  domain?: DomainSettings;
}

/** Reads a configuration file. Every fault is a {@link UsageError}, since starting again cannot mend it. */
export async function readConfigFile(file: string, around: Pick<KusciaSource, 'given' | 'env'>): Promise<ConfigFile> {
  try {
    const content = readFileSync(file);
    const [document, extra] = parseYaml(content, file);
    if (extra) throw new UserError(`${extra.locate()}: a second YAML document starts here; remove the "---" line`);
    // Taken for Skiff's own, it would start a node without the domain's admission policy.
    if (listKeys(document).length === 0 && /kuscia/i.test(basename(file))) {
      throw new UserError(`${file} is empty; a domain's configuration needs at least mode and domainID`);
    }
    if (!document) return { layers: [] };
    if (!isKusciaFile(document)) return { layers: [readSettings(document, file)] };
    const [spelled = document] = parseYaml(content, file, { keepText: true });
    return (await import('./kuscia/read.js')).readKusciaFile({ ...around, file, typed: document, spelled });
  } catch (cause) {
    if (cause instanceof UserError) throw new UsageError(cause.message, { cause });
    throw new UsageError(`cannot read the configuration ${file}: ${errorMessage(cause)}`, { cause });
  }
}

/** Either key will do, so that a file which lacks or misspells the other is told so. */
function isKusciaFile(document: YamlDocument): boolean {
  return listKeys(document).some((key) => /^(?:domainID|mode)$/i.test(key));
}

function listKeys(document: YamlDocument | undefined): string[] {
  return Object.keys(document?.value ?? {});
}

function readSettings(document: YamlDocument, file: string): Layer {
  try {
    return readLayer(sections, document.value, { path: [], folder: dirname(file) });
  } catch (error) {
    if (!(error instanceof InvalidValueError)) throw error;
    throw new UserError(`${document.locate(error.path)}: ${fieldName(error.path) || 'the file'} ${error.message}`);
  }
}
