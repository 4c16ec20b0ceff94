import { withCause } from '../../errors/causes.js';
import { UserError } from '../../errors/errors.js';

export interface Platform {
  os?: string;
  architecture?: string;
  variant?: string;
}

/** Node.js's and uname's words, in OCI's. */
const ALIASES = new Map(
  Object.entries({ x64: 'amd64', x86_64: 'amd64', ia32: '386', i386: '386', aarch64: 'arm64', ppc64: 'ppc64le' }),
);

export const ARCHITECTURE = normalizeArchitecture(process.arch);

/** Any processor of the type runs the lowest variant; 32-bit ARM machines that run Node.js are at least v7. */
const PREFERRED_VARIANTS = ARCHITECTURE === 'arm' ? ['v7', 'v6', 'v5', ''] : ['', 'v1', 'v8'];

/** A platform that says nothing runs anywhere. */
export function isHostPlatform({ os, architecture }: Platform = {}): boolean {
  return (!os || os === 'linux') && (!architecture || normalizeArchitecture(architecture) === ARCHITECTURE);
}

/** The entry of a multi-platform index that suits this machine best. */
export function choosePlatform<T extends { platform?: Platform }>(entries: T[]): T {
  const rank = ({ platform }: T): number => {
    const index = PREFERRED_VARIANTS.indexOf(platform?.variant ?? '');
    if (!platform?.architecture) return PREFERRED_VARIANTS.length + 1;
    return index < 0 ? PREFERRED_VARIANTS.length : index;
  };
  const [best] = entries.filter((entry) => isHostPlatform(entry.platform)).sort((a, b) => rank(a) - rank(b));
  if (!best) throw wrongPlatformError(entries.map((entry) => entry.platform ?? {}));
  return best;
}

export function wrongPlatformError(offered: Platform[]): UserError {
  const names = offered.filter(({ os }) => os !== 'unknown').map(({ os, architecture }) => `${os}/${architecture}`);
  const here = `linux/${ARCHITECTURE}`;
  const has = [...new Set(names)].slice(0, 12).join(', ') || 'no platform';
  const message = `the image is for ${has}, and this machine is ${here}; get one that was built for ${here}`;
  return withCause(new UserError(message), 'wrong-processor');
}

function normalizeArchitecture(word: string): string {
  return ALIASES.get(word) ?? word;
}
