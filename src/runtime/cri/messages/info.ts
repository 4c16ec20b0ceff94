// A verbose reply carries `info`: JSON texts whose content CRI leaves to the runtime.

import { tryParseJson } from '../../../host/json.js';

/** The key under which `agent cri` adds its `RuntimeInfo` to a status. */
export const SKIFF_INFO = 'skiff';

/** Any part may be missing, and text that is not JSON has none. */
export function parseInfo<Info>(json: string | undefined): Partial<Info> {
  return tryParseJson<Partial<Info>>(json) ?? {};
}
