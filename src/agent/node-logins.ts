import { dirname, join } from 'node:path';
import { errorMessage, UsageError } from '../errors/errors.js';
import { readIfPresent } from '../host/files.js';
import type { RegistryLogin } from '../images/contract.js';
import type { Reference } from '../images/reference.js';
import { loadCredentialProviders } from '../images/registry/credential-providers.js';
import { matchLogins, parseLogins } from '../images/registry/docker-config.js';
import { parseYamlApart } from '../kube/yaml-apart.js';
import type { SetupSettings } from '../pods/config/settings.js';
import type { Context } from './context.js';

/** The logins that any pod may pull with: those of kubelet's `config.json`, then those of credential providers. */
export async function openNodeLogins({ config, layout, logs }: Context): Promise<SetupSettings['findNodeLogins']> {
  const { config: file, binDir } = config.images.credentialProviders;
  if (file && !binDir) throw new UsageError(`${file} needs the folder of its programs too; set the providers' bin dir`);
  const parse = async (content: Buffer, name: string): Promise<unknown> => (await parseYamlApart(content, name))[0];
  const providers = file && binDir ? await loadCredentialProviders(file, binDir, parse) : [];
  const loginFile = config.kubelet && join(dirname(layout.kubelet.pods), 'config.json');
  const sources = [
    ...(loginFile ? [{ findLogins: (image: Reference) => readLogins(loginFile, image) }] : []),
    ...providers,
  ];

  return async (image, onFault) => {
    const results = await Promise.allSettled(sources.map((source) => source.findLogins(image)));
    for (const { reason } of results.filter((result) => result.status === 'rejected')) {
      const message = errorMessage(reason);
      logs.for('images').warn(reason.cause ? `${message}: ${errorMessage(reason.cause)}` : message);
      onFault(`${message}; see the node's log`);
    }
    return results.flatMap((result) => (result.status === 'fulfilled' ? result.value : []));
  };
}

async function readLogins(file: string, image: Reference): Promise<RegistryLogin[]> {
  try {
    return matchLogins(image, parseLogins(Buffer.from(readIfPresent(file) ?? '{}'))).map(({ login }) => login);
  } catch (cause) {
    throw new Error(`cannot read the logins in ${file}`, { cause });
  }
}
