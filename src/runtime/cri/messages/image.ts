import type { Image, RegistryLogin } from '../../../images/contract.js';
import { omitZeroFields, type Received, type Sent } from '../wire.js';
import { parseInfo } from './info.js';

export function toImage({ id, tags, digests, sizeBytes, config, pinned }: Image): Sent<'Image'> {
  const [user = ''] = (config.User ?? '').split(':');
  const identity = /^\d+$/.test(user) ? { uid: { value: Number(user) } } : { username: user };
  return { id, repoTags: tags, repoDigests: digests, size: sizeBytes, pinned, ...identity };
}

/** CRI's message holds only the user of an image's configuration. The rest comes as JSON, if `verbose` is asked for. */
export function toImageInfo({ config, architecture }: Image): Record<string, string> {
  return { info: JSON.stringify({ imageSpec: { architecture, config } }) };
}

export function fromImage(image: Received<'Image'>, { info }: Record<string, string> = {}): Image {
  const { architecture, config } = parseInfo<{ imageSpec: Partial<Image> }>(info).imageSpec ?? {};
  return {
    id: image.id,
    tags: image.repoTags,
    digests: image.repoDigests,
    sizeBytes: image.size,
    config: config ?? omitZeroFields({ User: image.uid ? String(image.uid.value) : image.username }),
    pinned: image.pinned,
    ...omitZeroFields({ architecture }),
  };
}

export function fromAuth(auth: Received<'AuthConfig'> | null): RegistryLogin | undefined {
  if (!auth) return undefined;
  const { identityToken, registryToken } = auth;
  const [name, ...rest] = Buffer.from(auth.auth, 'base64').toString().split(':');
  const login = omitZeroFields({
    username: auth.username || name,
    password: auth.password || rest.join(':'),
    identityToken,
    registryToken,
  });
  return Object.keys(login).length > 0 ? login : undefined;
}
