// The kernel's text formats.

/** /proc counts in hundredths of a second on every architecture that Node.js runs on. */
export const TICKS_PER_SECOND = 100;

/** The number on the line `name NUMBER`, as in /proc/vmstat. */
export function parseCounter(text: string, name: string): number | undefined {
  const start = `\n${text}`.indexOf(`\n${name} `);
  return start < 0 ? undefined : Number.parseInt(text.slice(start + name.length), 10);
}

/** Gives a figure of /proc/meminfo in bytes, by its name. */
export type Meminfo = (name: string) => number | undefined;

export function parseMeminfo(text: string): Meminfo {
  return (name) => {
    const kilobytes = parseCounter(text, `${name}:`);
    return kilobytes && kilobytes * 1024;
  };
}

/** In ticks, from a `cpu` line of /proc/stat. */
export function parseCpuTimes(line: string): { busy: number; ioWait: number } {
  const [user = 0, nice = 0, system = 0, , ioWait = 0, irq = 0, softIrq = 0] = line
    .split(/\s+/, 8)
    .slice(1)
    .map(Number);
  return { busy: user + nice + system + irq + softIrq, ioWait };
}
