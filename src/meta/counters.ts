// The kernel's text formats.

/** /proc counts in hundredths of a second on every architecture that Node.js runs on. */
export const TICKS_PER_SECOND = 100;

/** The number on the line `name NUMBER`, as in /proc/vmstat. In /proc/meminfo a name ends with a colon. */
export function parseCounter(text: string, name: string): number | undefined {
  const line = text.split('\n').find((candidate) => candidate.startsWith(`${name} `));
  return line ? Number.parseInt(line.slice(name.length), 10) : undefined;
}

/** In ticks, from a `cpu` line of /proc/stat. */
export function parseCpuTimes(line: string): { busy: number; ioWait: number } {
  const [user = 0, nice = 0, system = 0, , ioWait = 0, irq = 0, softIrq = 0] = line
    .split(/\s+/, 8)
    .slice(1)
    .map(Number);
  return { busy: user + nice + system + irq + softIrq, ioWait };
}
