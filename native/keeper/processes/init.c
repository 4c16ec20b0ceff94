#include "processes/init.h"

#include <signal.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/reap.h"

void fork_under_init(void) {
  sigset_t all, before;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, &before);
  pid_t program = MUST(fork(), "start the program");
  if (program == 0) {
    sigprocmask(SIG_SETMASK, &before, NULL);
    return;
  }

  prctl(PR_SET_NAME, "skiff-init");
  close_all_but(NULL, 0);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close(fd);
  for (;;) {
    siginfo_t info;
    int code, number = sigwaitinfo(&all, &info);
    /* Only the keeper's signals, which have no sender in this namespace. A terminal's reach the program by themselves. */
    if (number > 0 && info.si_code == SI_USER && info.si_pid == 0) kill(program, number);
    for (pid_t child; (child = reap_child(-1, &code));)
      if (child == program) _exit(code);
  }
}
