import { listenAddress, scalar, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

const addressOrOff = scalar(
  'an address such as 127.0.0.1:10248, or off',
  (word, place) => (/^(off|false)$/i.test(word) ? ('off' as const) : listenAddress.read(word, place)),
  listenAddress.schema,
);

export const health = {
  listen: setting(addressOrOff, 'where health and metrics are served, or off; 127.0.0.1:10248 unless given', {
    flag: '--health-listen <address>',
  }),
  profiles: setting(yesNo, 'serve CPU and heap profiles on the health port too', {
    default: false,
    flag: '--enable-pprof',
  }),
};
