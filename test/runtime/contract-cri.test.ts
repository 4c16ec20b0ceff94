import { bridgeNetwork } from '../support/cni.js';
import { connectTo } from '../support/containerd.js';
import { startCriAgent } from '../support/cri-agent.js';
import { temporaryFolder } from '../support/folders.js';
import { cniPlugins, suite } from '../support/suite.js';
import { LOG_ROTATION } from './contract/rule.js';
import { holdToContract } from './contract/suite.js';

await holdToContract(suite('root', 'cni', 'iptables', 'busybox'), async () => {
  const agent = await startCriAgent('--cni-conf-dir', bridgeNetwork().confDir, '--cni-bin-dir', cniPlugins);
  const options = { layout: { state: temporaryFolder() }, logRotation: LOG_ROTATION };
  return { ...agent, open: () => connectTo(agent.endpoint, options) };
});
