import { connectTo, containerdNeeds, startContainerd } from '../support/containerd.js';
import { temporaryFolder } from '../support/folders.js';
import { suite } from '../support/suite.js';
import { LOG_ROTATION } from './contract/rule.js';
import { holdToContract } from './contract/suite.js';

await holdToContract(suite(...containerdNeeds), async () => {
  const containerd = await startContainerd();
  const options = { layout: { state: temporaryFolder() }, logRotation: LOG_ROTATION };
  return { ...containerd, open: () => connectTo(containerd.endpoint, options) };
});
