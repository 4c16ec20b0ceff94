import type { Container, Pod } from '../kube/types.js';
import type { SecurityConfig } from '../runtime/config.js';
import { PodRefusal } from './plugin.js';

const ANNOTATION = 'container.apparmor.security.beta.kubernetes.io/';
const ANNOTATED_TYPES: Record<string, string> = { 'runtime/default': 'RuntimeDefault', unconfined: 'Unconfined' };

/** The container's field, else its annotation, else its pod's field. Fails with a refusal if that names no profile. */
export function getAppArmorProfile(
  { metadata, spec }: Pod,
  { name, securityContext }: Container,
): SecurityConfig['appArmor'] {
  const annotation = metadata.annotations?.[ANNOTATION + name];
  const stated =
    securityContext?.appArmorProfile ??
    (annotation ? parseAnnotation(annotation) : spec.securityContext?.appArmorProfile);
  if (!stated) return undefined;
  if (stated.type === 'Unconfined') return 'unconfined';
  if (stated.type === 'RuntimeDefault') return 'runtimeDefault';
  const profile = stated.localhostProfile?.trim();
  if (stated.type === 'Localhost' && profile && !/\p{Cc}/u.test(profile)) return { profile };
  throw new PodRefusal(
    'AppArmor',
    `Cannot enforce AppArmor: container "${name}" names no valid profile; ` +
      'give RuntimeDefault, Unconfined, or Localhost with a localhostProfile',
  );
}

function parseAnnotation(text: string): { type?: string; localhostProfile?: string } {
  const localhostProfile = /^localhost\/(.*)/s.exec(text)?.[1];
  return { type: localhostProfile === undefined ? ANNOTATED_TYPES[text] : 'Localhost', localhostProfile };
}
