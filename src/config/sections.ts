import { list, path, scalar, text } from './kinds.js';
import { cluster, join } from './sections/cluster.js';
import { audit, deploy, git, link } from './sections/deploy.js';
import { forward } from './sections/forward.js';
import { images } from './sections/images.js';
import { log } from './sections/log.js';
import { node } from './sections/node.js';
import { devices, pods } from './sections/pods.js';
import { policy } from './sections/policy.js';
import { runtime } from './sections/runtime.js';
import { health, kubeletApi } from './sections/servers.js';
import { type LayerOf, setting, type ValuesOf } from './setting.js';

/** The whole configuration, in the shape of its file. */
export const sections = {
  rootDir: setting(path, 'the folder under which the node keeps everything', { flag: '--root-dir <dir>' }),
  featureFlags: setting(
    list(scalar('a name', (word) => word.trim().toLowerCase())),
    "switches for Skiff's developers",
    {
      default: [],
      flag: '--feature-flags <names>',
    },
  ),
  $schema: setting(text, 'for editors: where the output of "agent config schema" is'),
  node,
  cluster,
  join,
  runtime,
  images,
  forward,
  pods,
  policy,
  devices,
  kubeletApi,
  deploy,
  git,
  link,
  audit,
  health,
  log,
};

export type Settings = ValuesOf<typeof sections>;
export type Layer = LayerOf<typeof sections>;
