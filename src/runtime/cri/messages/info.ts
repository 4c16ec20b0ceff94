// A verbose reply carries `info`: JSON texts whose content CRI leaves to the runtime.

/** The key under which `agent cri` adds its `RuntimeInfo` to a status. */
export const SKIFF_INFO = 'skiff';

/** Any part may be missing, and text that is not JSON has none. */
export function parseInfo<Info>(json: string | undefined): Partial<Info> {
  try {
    return JSON.parse(json ?? '{}') ?? {};
  } catch {
    return {};
  }
}
