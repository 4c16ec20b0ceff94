// Tar archives built in code, with none of the checks that would stop a test from building a hostile one.

export interface TarEntry {
  /** A folder if it ends in a slash. */
  path: string;
  content?: string | Buffer;
  symlink?: string;
  hardLink?: string;
  /** The header's type flag, for what the fields above do not imply. */
  type?: string;
  mode?: number;
  uid?: number;
  gid?: number;
  mtime?: number;
  device?: [major: number, minor: number];
  xattrs?: Record<string, string | Buffer>;
}

export function tarOf(entries: TarEntry[]): Buffer {
  return Buffer.concat([...entries.flatMap(blocksOf), Buffer.alloc(1024)]);
}

function blocksOf(entry: TarEntry): Buffer[] {
  const link = entry.symlink ?? entry.hardLink ?? '';
  const records = Object.entries(entry.xattrs ?? {}).map(([name, value]) => record(`SCHILY.xattr.${name}`, value));
  if (Buffer.byteLength(entry.path) > 100) records.push(record('path', entry.path));
  if (Buffer.byteLength(link) > 100) records.push(record('linkpath', link));
  const extension = records.length > 0 ? blocksOf({ path: 'pax', type: 'x', content: Buffer.concat(records) }) : [];
  const content = Buffer.from(entry.content ?? '');
  return [...extension, headerOf(entry, link, content.length), content, Buffer.alloc(-content.length & 511)];
}

function headerOf(entry: TarEntry, link: string, size: number): Buffer {
  const isFolder = entry.path.endsWith('/');
  const type = entry.type ?? (entry.symlink ? '2' : entry.hardLink ? '1' : isFolder ? '5' : '0');
  const header = Buffer.alloc(512);
  const octal = (value: number, at: number, width: number) =>
    header.write(value.toString(8).padStart(width - 1, '0'), at);
  header.write(entry.path, 0, 100);
  octal(entry.mode ?? (isFolder ? 0o755 : 0o644), 100, 8);
  octal(entry.uid ?? 0, 108, 8);
  octal(entry.gid ?? 0, 116, 8);
  octal(size, 124, 12);
  octal(entry.mtime ?? 1_700_000_000, 136, 12);
  header.write(type, 156);
  header.write(link, 157, 100);
  header.write('ustar\x0000', 257);
  octal(entry.device?.[0] ?? 0, 329, 8);
  octal(entry.device?.[1] ?? 0, 337, 8);
  return withChecksum(header);
}

/** Mends the checksum of the header with which `archive` starts. */
export function withChecksum(archive: Buffer): Buffer {
  archive.fill(' ', 148, 156);
  const sum = archive.subarray(0, 512).reduce((total, byte) => total + byte, 0);
  archive.write(`${sum.toString(8).padStart(6, '0')}\0`, 148);
  return archive;
}

function record(key: string, value: string | Buffer): Buffer {
  const body = Buffer.concat([Buffer.from(` ${key}=`), Buffer.from(value), Buffer.from('\n')]);
  let length = body.length;
  while (length !== body.length + String(length).length) length++;
  return Buffer.concat([Buffer.from(String(length)), body]);
}
