import { mkdirSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { DataFolder, FILES } from '../../../src/seal/data/data-folder.js';
import type { PublishOptions } from '../../../src/seal/data/publish.js';
import { temporaryFolder, writeFiles } from '../../support/folders.js';

/** Each file's content by its path, and `/` for a folder. */
export function readTree(folder: string): Record<string, string> {
  const paths = readdirSync(folder, { recursive: true, encoding: 'utf8' }).sort();
  const read = (path: string) => (statSync(path).isDirectory() ? '/' : readFileSync(path, 'utf8'));
  return Object.fromEntries(paths.map((path) => [path, read(join(folder, path))]));
}

/** An owner's data, whose folder `data` holds `files`. */
export function dataScene(files: Record<string, string> = {}, root = temporaryFolder()) {
  const [storage, staging, folder] = ['storage', 'staging', 'storage/data'].map((name) => join(root, name));
  for (const each of [staging, folder]) mkdirSync(each, { recursive: true });
  writeFiles(folder, files);
  const data = new DataFolder(storage, staging, 'node-a');
  let pods = 0;
  return {
    root,
    folder,
    data,
    /** A task that could read and create in `data`, and has ended with these files in its private folder. */
    task: (outputs: Record<string, string>, name = 'psi-0') => {
      const uid = `uid-${++pods}`;
      const views = data.prepareViews(uid, { read: ['data'], create: ['data'], write: [] });
      const kept = join(views[0].staging, FILES);
      writeFiles(kept, outputs);
      const records = [];
      const options: PublishOptions = {
        dataDir: data.realPath,
        views,
        ledger: join(root, `${name}.ledger`),
        manifest: join(root, `${uid}.manifest`),
        hasRebooted: false,
        record: async (list) => void records.push(list),
      };
      return { options, kept, records };
    },
  };
}
