import type { DeviceResource } from '../../pods/config/devices.js';
import { InvalidValueError, inside, integer, type Kind, list, path, scalar } from '../kinds.js';
import { record, setting } from '../setting.js';

const resourceName = scalar('a name with a domain, such as example.com/gpu', (word) =>
  /^[a-z\d][-a-z\d.]*\/[a-z\d][-\w.]*$/i.test(word) ? word : undefined,
);

const entry = record({
  resource: setting(resourceName, 'the extended resource that pods request', { required: true }),
  paths: setting(list(path), 'devices given to every container that requests it', { default: [] }),
  exclusivePaths: setting(list(path), 'one device for each unit, held by one pod at a time', { default: [] }),
  count: setting(integer(1), 'how many units the node has, if it has no exclusivePaths; 1 unless given'),
});

const device: Kind<DeviceResource> = {
  schema: entry.schema,
  read(value, place) {
    const { count, ...given } = entry.read(value, place);
    const exclusive = given.exclusivePaths.length;
    if (exclusive + given.paths.length === 0) throw new InvalidValueError(place, 'needs paths or exclusivePaths');
    if (exclusive > 0 && (count ?? exclusive) !== exclusive) {
      throw new InvalidValueError(inside(place, 'count'), 'differs from the number of exclusivePaths; leave it out');
    }
    return { ...given, count: exclusive || (count ?? 1) };
  },
};

export const devices = setting(list(device), 'devices that the node offers as extended resources', { default: [] });
