import type { ImageService } from '../../../images/contract.js';
import { RuntimeError } from '../../contract.js';
import { fromAuth, toImage, toImageInfo } from '../messages/image.js';
import { toFilesystemUsage } from '../messages/stats.js';
import type { Received } from '../wire.js';
import type { Handlers } from './handlers.js';

type Calls = 'ListImages' | 'ImageStatus' | 'PullImage' | 'RemoveImage' | 'ImageFsInfo';

export function imageHandlers(images: ImageService): Handlers<Calls> {
  return {
    async ListImages({ filter }) {
      const wanted = filter?.image?.image;
      const found = wanted ? [await images.inspect(wanted)] : await images.list();
      return { images: found.filter((image) => image !== undefined).map(toImage) };
    },
    async ImageStatus({ image: spec, verbose }) {
      const image = await images.inspect(requireReference(spec));
      return image ? { image: toImage(image), info: verbose ? toImageInfo(image) : {} } : {};
    },
    async PullImage({ image, auth }, signal) {
      return { imageRef: (await images.pull(requireReference(image), { login: fromAuth(auth), signal })).id };
    },
    async RemoveImage({ image }) {
      await images.remove(requireReference(image));
      return {};
    },
    async ImageFsInfo() {
      return { imageFilesystems: [toFilesystemUsage(await images.usage(), Date.now())] };
    },
  };
}

function requireReference(spec: Received<'ImageSpec'> | null): string {
  if (!spec?.image) throw new RuntimeError('Invalid', 'the request names no image');
  return spec.image;
}
