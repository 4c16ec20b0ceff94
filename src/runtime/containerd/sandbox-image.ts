import type { CriClient } from '../cri/client.js';
import { parseInfo } from '../cri/messages/info.js';

/** The name or ID of the pause image that the newest sandbox was made from, whoever owns that sandbox. */
export async function findSandboxImage(client: CriClient, timeoutMs: number): Promise<string | undefined> {
  const { items } = await client.call('ListPodSandbox', {}, { timeoutMs });
  for (const { id } of items.toSorted((a, b) => Number(b.createdAt) - Number(a.createdAt))) {
    const { info } = await client.call('PodSandboxStatus', { podSandboxId: id, verbose: true }, { timeoutMs });
    // A sandbox that a shim runs has no pause image.
    const { image } = parseInfo<{ image: string }>(info.info);
    if (image) return image;
  }
  return undefined;
}
