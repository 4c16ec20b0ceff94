// Facts about the sandbox, for code that also runs outside ava.
import { join } from 'node:path';

/** True inside the private namespaces of `npm test`, where a test may mount, and make cgroups and networks. */
export const isSandboxed = Boolean(process.env.SKIFF_TEST_SANDBOX);

/** The address of the sandbox's `eth0`, which leads nowhere; loopback outside the sandbox. */
export const nodeIp = isSandboxed ? '192.0.2.1' : '127.0.0.1';

export const cniPlugins = join(process.env.SKIFF_TEST_TOOLS ?? '/usr/lib', 'cni');
