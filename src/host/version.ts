/** Whether a program's or a kernel's version, such as `v3.12.1+g1234` or `3.10.0-1160.el7`, is at least `MAJOR.MINOR`. */
export function isAtLeast(version: string, major: number, minor: number): boolean {
  const [foundMajor = 0, foundMinor = 0] = /(\d+)\.(\d+)/.exec(version)?.slice(1).map(Number) ?? [];
  return foundMajor > major || (foundMajor === major && foundMinor >= minor);
}
