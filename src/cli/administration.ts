// What the commands share that act on a control plane as its administrator.

import { readFileSync } from 'node:fs';
import { type Command, InvalidArgumentError } from 'commander';
import { errorMessage } from '../errors/errors.js';
import { DEFAULT_SYSTEM_NAMESPACE } from '../join/fleet.js';
import { findPemCertificates } from '../net/pem.js';

export function withKubeconfig(command: Command): Command {
  return command.option('--kubeconfig <file>', "an administrator's kubeconfig; kubectl's own unless given");
}

/** How machines reach the control plane, and where the registrar keeps its objects. */
export function withControlPlane(command: Command): Command {
  return withKubeconfig(command)
    .option('--host <url>', "the API server's address as machines reach it; the kubeconfig's unless given")
    .option('--ca-file <file>', "that address's certificate authority; the kubeconfig's unless given", readPem)
    .option('--system-namespace <name>', "the registrar's namespace", DEFAULT_SYSTEM_NAMESPACE);
}

export interface ControlPlaneFlags {
  kubeconfig?: string;
  host?: string;
  /** The file's content. */
  caFile?: string;
  systemNamespace: string;
}

function readPem(path: string): string {
  let pem: string;
  try {
    pem = readFileSync(path, 'utf8');
  } catch (error) {
    throw new InvalidArgumentError(errorMessage(error));
  }
  // Only the certificates: a file that also holds the authority's key must not be handed to every machine.
  const certificates = findPemCertificates(pem);
  if (certificates.length === 0) throw new InvalidArgumentError('It holds no PEM certificate.');
  return `${certificates.join('\n')}\n`;
}
