// Filters are loaded into the real kernel by a small program, which then makes one call.
import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { constants } from 'node:os';
import { join } from 'node:path';
import { prootFilter, seccompFilter } from '../../../src/runtime/process/seccomp/profiles.js';
import { temporaryFolder } from '../../support/folders.js';
import { suite } from '../../support/suite.js';

const test = suite('cc');
const onX86 = process.arch === 'x64' ? test : test.skip;
const { EPERM, ENOSYS, EFAULT, ESRCH, EACCES, EBADF } = constants.errno;
/** Numbers of 32-bit x86. */
const [GETPID, UMOUNT, STIME, DUP, SOCKETCALL, UNSHARE] = [20, 22, 25, 41, 102, 310];
const SOURCE = String.raw`
#include <errno.h>
#include <linux/filter.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

int main(int count, char **words) {
  static unsigned char bytes[32768];
  size_t size = strlen(words[1]) / 2;
  for (size_t i = 0; i < size; i++) sscanf(words[1] + 2 * i, "%2hhx", bytes + i);
  struct sock_fprog program = {size / 8, (void *)bytes};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, 2, &program)) return 1;
  int result = 0;
  if (count == 2) result = ptrace(PTRACE_CONT, 0, 0, 0) ? -errno : 0;
#ifdef __x86_64__
  else __asm__ volatile("int $0x80" : "=a"(result) : "a"(atol(words[2])), "b"(atol(words[3])), "c"(0L), "d"(0L));
#endif
  printf("%d", result < 0 ? -result : 0);
}`;
let folder;

test.before(() => {
  folder = temporaryFolder({ 'call.c': SOURCE });
  execFileSync('cc', ['-o', 'call', 'call.c'], { cwd: folder });
});

const run = (...args) => Number(execFileSync(join(folder, 'call'), args.map(String), { encoding: 'utf8' }));
/** The errno of a 32-bit call, or 0. */
const call32 = (filter, number, argument = 0) => run(filter, number, argument);
const defaultFilter = (options?, capability?) =>
  seccompFilter('runtimeDefault', (name) => name === capability, options);

function localFilter(architectures, ...syscalls) {
  const file = join(temporaryFolder(), 'profile.json');
  writeFileSync(file, JSON.stringify({ defaultAction: 'SCMP_ACT_ALLOW', architectures, syscalls }));
  return seccompFilter({ file }, () => false);
}
const refuse = (name, args?) => ({ names: [name], action: 'SCMP_ACT_ERRNO', errnoRet: EACCES, args });

onX86('the default profile lets 32-bit programs run, and refuses them what it refuses others', (t) => {
  const filter = defaultFilter();
  t.is(call32(filter, GETPID), 0);
  t.is(call32(filter, SOCKETCALL, 1), EFAULT);
  for (const number of [UNSHARE, UMOUNT, STIME]) t.is(call32(filter, number), EPERM);
  t.is(call32(defaultFilter({}, 'SYS_ADMIN'), UNSHARE), 0);
  t.is(call32(prootFilter(), GETPID), 0);
});

onX86('a Localhost profile governs 32-bit calls if it lists their architecture, and else allows none', (t) => {
  const filter = localFilter(['SCMP_ARCH_X86_64', 'SCMP_ARCH_X86', 'SCMP_ARCH_X32'], refuse('dup'), refuse('bind'));
  t.deepEqual([call32(filter, GETPID), call32(filter, DUP)], [0, EACCES]);
  t.deepEqual([call32(filter, SOCKETCALL, 1), call32(filter, SOCKETCALL, 2)], [EFAULT, EACCES]);
  t.is(call32(localFilter(undefined), GETPID), ENOSYS);
});

onX86("the upper half of a 32-bit call's argument does not count", (t) => {
  const filter = localFilter(['SCMP_ARCH_X86'], refuse('dup', [{ index: 0, op: 'SCMP_CMP_EQ', value: 900 }]));
  t.deepEqual(
    [900, 2 ** 32 + 900, 901].map((fd) => call32(filter, DUP, fd)),
    [EACCES, EACCES, EBADF],
  );
});

test('before Linux 4.8 the default profile refuses ptrace, unless the container or proot needs it', (t) => {
  for (const [kernel, errno] of Object.entries({
    '3.10.0-1160.el7': EPERM,
    '4.7.9': EPERM,
    '4.8-rc1': ESRCH,
    '4.19.0': ESRCH,
    '5.4.0': ESRCH,
  })) {
    t.is(run(defaultFilter({ kernel })), errno, kernel);
  }
  t.is(run(defaultFilter({ kernel: '3.10.0' }, 'SYS_PTRACE')), ESRCH);
  t.is(run(defaultFilter({ kernel: '3.10.0', underProot: true })), ESRCH);
});
