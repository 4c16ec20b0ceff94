// Recognizes the messages of containerd, runc, the C library, and another cluster's kubelet and scheduler, which come
// with no cause code. The patterns also match ends that an earlier release stored without a code.
import type { CauseCode } from '../errors/causes.js';

const WORDINGS = {
  pull: {
    'wrong-processor': /no match for platform/,
    'registry-login': /unauthorized|authoriz\w+ failed|access denied|no basic auth|HTTP 401/i,
    'disk-full': /no space left/i,
    'image-not-found': /not found/,
    'registry-tls': /certificate|HTTP response to HTTPS/,
    'registry-unreachable': /dial tcp|i\/o timeout|ECONNREFUSED|ENOTFOUND/,
  },
  create: { 'no-command': /no command specified/, 'disk-full': /no space left/i, unplaced: /nodes (?:are )?available/ },
  start: {
    'wrong-processor': /exec format error/i,
    'working-directory': /chdir to cwd|working directory/,
    'command-not-found': /executable file not found|exec.*no such file/i,
    'not-executable': /exec.*permission denied/i,
  },
  end: {
    'liveness-probe': /^Liveness probe/,
    'startup-probe': /^Startup probe/,
    'post-start-hook': /^PostStartHook/,
    'wrong-processor': /^The program was not built/,
    'node-out-of-memory': /^The container was within its own limit/,
  },
} satisfies Record<string, Partial<Record<CauseCode, RegExp>>>;

/** The first cause of this step whose words are in `text`. */
export function recognizeCause(step: keyof typeof WORDINGS, text: string): CauseCode | undefined {
  return Object.entries(WORDINGS[step]).find(([, words]) => words.test(text))?.[0] as CauseCode | undefined;
}
