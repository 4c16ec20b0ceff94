// The rule for sending a login or a token without TLS.
import { UserError } from '../errors/errors.js';
import { isLoopback } from '../images/registry/settings.js';

/** Whether what is sent to `url` can be read on the network. */
export function crossesNetworkInClear({ protocol, host }: URL): boolean {
  return (protocol === 'http:' || protocol === 'ws:') && !isLoopback(host);
}

export function createCleartextError(secret: string, secureScheme: 'https' | 'wss'): UserError {
  const remedy = `use ${secureScheme}://, or give --allow-cleartext-logins if the network is trusted`;
  return new UserError(`${secret} would be sent unencrypted; ${remedy}`);
}
