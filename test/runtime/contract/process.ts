import { join } from 'node:path';
import { pino } from 'pino';
import { prepareRoot } from '../../../src/agent/root.js';
import { createLayout } from '../../../src/host/layout.js';
import { CniNetwork } from '../../../src/runtime/process/cni/network.js';
import { openProcessRuntime } from '../../../src/runtime/process/open.js';
import { bridgeNetwork } from '../../support/cni.js';
import { temporaryFolder } from '../../support/folders.js';
import { archiveFile, openTestStore } from '../../support/images.js';
import { cniPlugins } from '../../support/suite.js';
import { LOG_ROTATION, type Subject } from './rule.js';

export interface ProcessVariant {
  isolation: Parameters<typeof openProcessRuntime>[0]['isolation'];
  /** The whole test file becomes this user, for good. */
  uid?: number;
  cni?: boolean;
}

/** The process runtime, on a root folder with a space and a comma in its name. */
export async function processSubject({ isolation, uid, cni }: ProcessVariant): Promise<Subject> {
  if (uid !== undefined) {
    process.setgroups?.([]);
    process.setgid?.(uid);
    process.setuid?.(uid);
  }
  const layout = createLayout(join(temporaryFolder(), 'a root, oddly named'));
  prepareRoot(layout);
  const log = pino({ level: process.env.SKIFF_LOG_LEVEL ?? 'silent' });
  const images = await openTestStore({ folder: layout.images, log });
  const stateDir = join(layout.state, 'cni');
  const network = cni
    ? new CniNetwork({ confDir: bridgeNetwork().confDir, binDir: cniPlugins, stateDir, log })
    : undefined;
  return {
    open: () => openProcessRuntime({ layout, images, isolation, network, logRotation: LOG_ROTATION, log }),
    load: (named) => images.load(archiveFile(named)),
    close: async () => images.close(),
  };
}
