// The resources and names of Fleet's enrolment, which the registrar and the machines must agree on.

import { packageVersion } from '../host/package.js';
import { sha256 } from '../host/sha256.js';
import { apiPath } from '../kube/paths.js';
import type { KubeObject, Metadata, Secret } from '../kube/types.js';

export const GROUP = 'fleet.cattle.io';
export const API_VERSION = `${GROUP}/v1alpha1`;
export const DEFAULT_SYSTEM_NAMESPACE = 'cattle-fleet-system';

/** The name of the agent's workload, service account, ConfigMap, and of the Secret that holds its own credential. */
export const AGENT = 'fleet-agent';
export const BOOTSTRAP_SECRET = 'fleet-agent-bootstrap';
/** On a registration, the name that the node asks for; on a Cluster, the one that it was given. */
export const NODE_NAME_ANNOTATION = 'skiff/node-name';

export interface Stored extends KubeObject {
  metadata: Metadata & { namespace: string; uid: string; creationTimestamp: string };
}

export interface Token extends Stored {
  spec?: { ttl?: string };
  status?: { expires?: string; secretName?: string };
}

/** One machine's request for a credential. */
export interface ClusterRegistration extends Stored {
  spec?: { clientID?: string; clientRandom?: string; clusterLabels?: Record<string, string> };
  status?: { clusterName?: string; granted?: boolean };
}

/** The record of one machine that has joined. Fleet enrols whole clusters, hence the name. */
export interface Cluster extends Stored {
  spec?: { clientID?: string };
}

/** What a token's Secret holds, and a machine needs in order to register. */
export interface Values {
  clusterNamespace: string;
  apiServerURL: string;
  apiServerCA: string;
  token: string;
  systemRegistrationNamespace: string;
}

export const FLEET_RESOURCES = ['clusterregistrationtokens', 'clusterregistrations', 'clusters'] as const;

export function fleetPath(resource: (typeof FLEET_RESOURCES)[number], namespace?: string, ...names: string[]): string {
  return apiPath(API_VERSION, resource, namespace, ...names);
}

/** Where credentials are handed over, and machines' service accounts are kept. */
export function getRegistrationNamespace(systemNamespace: string): string {
  const renamed = systemNamespace.replaceAll('-system', '-clusters-system');
  return renamed === systemNamespace ? `${systemNamespace}-clusters-system` : renamed;
}

/** The image that `npm run image` builds. */
export function getAgentImage(): string {
  return `skiff-agent:${packageVersion()}`;
}

export function getClusterName(clientId: string): string {
  return `cluster-${sha256(Buffer.from(clientId).subarray(0, 100)).slice(0, 12)}`;
}

/** A token may get Secrets in the registration namespace but not list them, so only the machine that chose `random` can read this one. */
export function getAnswerName(clientId: string, random: string): string {
  return `c-${sha256(clientId + random)}`.slice(0, 63);
}

/** Joins parts into a name of at most 63 characters, which stays unique by a digest of what was cut. */
export function joinName(...parts: string[]): string {
  const full = parts.join('-');
  if (full.length < 64) return full;
  const kept = /[a-z\d]/.test(full.charAt(56)) ? 57 : 56;
  return `${full.slice(0, kept)}-${sha256(full).slice(0, 62 - kept)}`;
}

export function encodeData(texts: Record<string, string>): Record<string, string> {
  return Object.fromEntries(Object.entries(texts).map(([key, text]) => [key, Buffer.from(text).toString('base64')]));
}

export function decodeData({ data, stringData }: Pick<Secret, 'data' | 'stringData'>): Record<string, string> {
  const entries = Object.entries(data ?? {}).map(([key, text]) => [
    key,
    Buffer.from(String(text), 'base64').toString(),
  ]);
  return { ...Object.fromEntries(entries), ...stringData };
}
