#include "container/launch.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "container/exec_failure.h"
#include "container/privileges.h"

static void make_folders(const char *path) {
  char prefix[PATH_MAX];
  for (const char *end = path; *end;) {
    end = strchrnul(end + 1, '/');
    snprintf(prefix, sizeof prefix, "%.*s", (int)(end - path), path);
    TRY(mkdir(prefix, 0755));
  }
}

/* Undoes what the keeper has blocked or ignored. */
static void restore_signals(void) {
  sigset_t none;
  sigemptyset(&none);
  for (int number = 1; number < NSIG; number++) signal(number, SIG_DFL);
  sigprocmask(SIG_SETMASK, &none, NULL);
}

void switch_to_user(const struct spec *container, struct account *account) {
  look_up_account(container, account);
  /* Opening /dev/stdout opens the pipe or terminal anew, which takes owning it. /dev/null is not ours to give. */
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
    struct stat stream;
    if (account->uid != 0 && fstat(fd, &stream) == 0 && (S_ISFIFO(stream.st_mode) || isatty(fd)))
      TRY(fchown(fd, account->uid, -1));
  }
  const char *cwd = find_value(container, "cwd");
  if (find(container, "make-cwd")) make_folders(cwd);
  FOR_EACH(folder, container, "make-folder") make_folders(field(folder, 1));
  set_cause_code("working-directory");
  MUST(chdir(cwd), "enter the working directory %s", cwd);
  /* A link through /proc can name a folder that is outside the root. */
  char reached[PATH_MAX];
  if (!getcwd(reached, sizeof reached) || reached[0] != '/') REFUSE("the working directory %s is outside the container", cwd);
  set_cause_code(NULL);
  umask(022);
  restore_signals();
  drop_privileges(container, account);
  /* A change of user clears this, so it comes last. */
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

static const char *variable(char **environment, const char *prefix) {
  for (; *environment; environment++)
    if (strncmp(*environment, prefix, strlen(prefix)) == 0) return *environment + strlen(prefix);
  return NULL;
}

void execute(const struct spec *container, const struct spec *command, const struct account *account) {
  char **arguments = list_values(command, "arg"), **environment = list_values(container, "env");
  const char *program = arguments[0];
  if (!program) REFUSE("there is no command to run");

  char home[sizeof "HOME=" + PATH_MAX], **end = environment;
  while (*end) end++;
  snprintf(home, sizeof home, "HOME=%s", account->home);
  if (!variable(environment, "HOME=")) *end++ = home;
  if (find(command, "tty") && !variable(environment, "TERM=")) *end = "TERM=xterm";

  if (strchr(program, '/')) {
    execve(program, arguments, environment);
    fail_to_execute(program, program);
  }
  int cause = 0;
  char found[PATH_MAX];
  for (const char *folder = variable(environment, "PATH="); folder && *folder;) {
    char path[PATH_MAX];
    int length = strcspn(folder, ":");
    snprintf(path, sizeof path, "%.*s%s%s", length, folder, length ? "/" : "", program);
    execve(path, arguments, environment);
    /* ENOENT for a file that is there means that its interpreter is not. */
    int error = errno;
    if (access(path, F_OK) == 0) {
      cause = error;
      strcpy(found, path);
    }
    folder += length + (folder[length] == ':');
  }
  errno = cause;
  if (cause) fail_to_execute(program, found);
  set_cause_code("command-not-found");
  REFUSE("cannot execute \"%s\": executable file not found in $PATH", program);
}
