import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { temporaryFolder } from './folders.js';
import { nodeIp } from './sandbox.js';

export interface KeyPair {
  cert: string;
  key: string;
  certFile: string;
  keyFile: string;
}

export interface Authority extends KeyPair {
  /** A certificate that serves as a client's, and as a server's on loopback and the node's address. */
  issue(name: string, groups?: string[], onlyFor?: 'serverAuth'): KeyPair;
}

/** With a `parent`, an intermediate authority. */
export function createAuthority(parent?: KeyPair): Authority {
  const ca = parent
    ? createKeyPair('/CN=test-intermediate', ['-CA', parent.certFile, '-CAkey', parent.keyFile])
    : createKeyPair('/CN=test-ca', []);
  return {
    ...ca,
    issue: (name, groups = [], onlyFor) =>
      createKeyPair(`${groups.map((group) => `/O=${group}`).join('')}/CN=${name}`, [
        '-CA',
        ca.certFile,
        '-CAkey',
        ca.keyFile,
        '-addext',
        'basicConstraints=CA:FALSE',
        '-addext',
        `subjectAltName=DNS:localhost,IP:127.0.0.1,IP:${nodeIp}`,
        ...(onlyFor ? ['-addext', `extendedKeyUsage=${onlyFor}`] : []),
      ]),
  };
}

function createKeyPair(subject: string, args: string[]): KeyPair {
  const folder = temporaryFolder();
  const [certFile, keyFile] = [join(folder, 'tls.crt'), join(folder, 'tls.key')];
  const request = 'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'.split(' ');
  execFileSync('openssl', [...request, '-subj', subject, '-out', certFile, '-keyout', keyFile, ...args], {
    stdio: 'pipe',
  });
  return { cert: readFileSync(certFile, 'utf8'), key: readFileSync(keyFile, 'utf8'), certFile, keyFile };
}
