import { claim } from './claims.js';
import { temporaryFolder } from './folders.js';

/**
 * A CNI network on a bridge and a subnet of its own, with host ports. `leases` holds a file for each address in use.
 * The subnets are in 198.18.0.0/15, which is set aside for tests.
 */
export function bridgeNetwork() {
  let number = 0;
  while (!claim(`network-${number}`)) number++;
  const [name, dataDir] = [`net${number}`, temporaryFolder()];
  const subnet = `198.${18 + (number >> 10)}.${(number >> 2) & 255}.${(number & 3) * 64}/26`;
  const ipam = { type: 'host-local', subnet, dataDir, routes: [{ dst: '0.0.0.0/0' }] };
  const plugins: object[] = [
    { type: 'bridge', bridge: name, isGateway: true, ipam },
    { type: 'portmap', capabilities: { portMappings: true } },
  ];
  const config = { cniVersion: '1.0.0', name, plugins };
  return {
    config,
    subnet,
    confDir: temporaryFolder({ '10-test.conflist': JSON.stringify(config) }),
    leases: `${dataDir}/${name}`,
  };
}
