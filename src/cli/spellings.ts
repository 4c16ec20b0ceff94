/** What users of kubectl and podman type, and the command that it means here. The first match wins. */
const SPELLINGS: [typed: RegExp, meant: string][] = [
  [/^(?:get (?:pods?|po)|pod (?:ps|ls|list)|ps) /, 'pods'],
  [/^get (?:events?|ev) /, 'events'],
  [/^describe (?:(?:pods?|po) )?/, 'why --events'],
  [/^pod (logs|stop|restart) /, '$1'],
  [/^top (?:pods?|po) /, 'top'],
  [/^(?:kube play|play kube) /, 'play'],
  [/^kube down /, 'play --down'],
  [/^(load|pull|save|tag) /, 'image $1'],
  [/^rmi /, 'image rm'],
];

/** Rewrites the words that name the command. Flags of the whole program may come before them. */
export function translateSpelling(args: string[]): string[] {
  let at = 0;
  while (/^--(?:root-dir|config)(?:=|$)/.test(args[at] ?? '')) at += args[at]?.includes('=') ? 1 : 2;
  const words = `${args.slice(at, at + 2).join(' ')} `;
  for (const [typed, meant] of SPELLINGS) {
    const [match] = typed.exec(words) ?? [];
    if (match) return args.toSpliced(at, match.split(' ').length - 1, ...match.replace(typed, meant).split(' '));
  }
  return args;
}
