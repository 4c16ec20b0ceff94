// A registry's settings as a route: its proxy and its certificates.
import { readFileSync } from 'node:fs';
import type { Socket } from 'node:net';
import type { SecureContext } from 'node:tls';
import { errorMessage } from '../../errors/errors.js';
import { connect as connectRoute } from '../../net/connect.js';
import { findProxy, ProxyError } from '../../net/proxy.js';
import { trustMachine } from '../../net/trust.js';
import { RegistryError } from './faults.js';
import type { RegistrySettings } from './settings.js';

export interface Route {
  url: URL;
  proxy?: URL;
  settings?: RegistrySettings;
}

export function chooseProxy(url: URL, configured: string | undefined): URL | undefined {
  try {
    return findProxy(url, configured);
  } catch (error) {
    throw new RegistryError(errorMessage(error));
  }
}

export async function connect({ url, proxy, settings }: Route, signal: AbortSignal): Promise<Socket> {
  const usesTls = url.protocol === 'https:' || proxy?.protocol === 'https:';
  const tls = usesTls ? { secureContext: loadContext(settings), rejectUnauthorized: !settings?.skipVerify } : undefined;
  try {
    return await connectRoute({ url, proxy, tls, proxyTls: tls }, signal);
  } catch (error) {
    throw error instanceof ProxyError ? new RegistryError(error.message, { code: 'registry-unreachable' }) : error;
  }
}

function loadContext(settings: RegistrySettings | undefined): SecureContext {
  try {
    const [ca, cert, key] = [settings?.caFile, settings?.certFile, settings?.keyFile].map(
      (path) => path && readFileSync(path, 'utf8'),
    );
    if (ca !== undefined && !ca.includes('-----BEGIN')) throw new Error('the caFile holds no PEM certificate');
    return trustMachine({ ca, cert, key });
  } catch (error) {
    const remedy = 'correct its entry in images.registries';
    throw new RegistryError(`cannot use the certificates for ${settings?.host}: ${errorMessage(error)}; ${remedy}`, {
      code: 'registry-tls',
    });
  }
}
