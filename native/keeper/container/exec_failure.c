#include "container/exec_failure.h"

#include <elf.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fail.h"

/* The kernel reads no more than this of a script's first line. */
#define HEAD_BYTES 256
#define MAX_SEGMENTS 64

union head {
  char text[HEAD_BYTES + 1];
  Elf32_Ehdr elf32;
  Elf64_Ehdr elf64;
};

/* A finding is a cause code of src/errors/causes.ts, and words for people. */
struct finding {
  const char *code;
  char words[HEAD_BYTES + 64];
};

#define FOUND(finding, cause, ...) ((finding)->code = (cause), (void)snprintf((finding)->words, sizeof(finding)->words, __VA_ARGS__))

static void inspect_script(char *line, struct finding *finding) {
  char *interpreter = line + strspn(line, " \t");
  interpreter[strcspn(interpreter, " \t\n")] = '\0';
  if (strchr(interpreter, '\r')) FOUND(finding, "crlf-script", "a script with CR LF line ends");
  else if (access(interpreter, F_OK) < 0) FOUND(finding, "missing-interpreter", "its interpreter %s is missing", interpreter);
  else FOUND(finding, "missing-loader", "the loader of its interpreter %s is missing", interpreter);
}

static void inspect_loader(int fd, const union head *head, struct finding *finding) {
  bool wide = head->text[EI_CLASS] == ELFCLASS64;
  int count = wide ? head->elf64.e_phnum : head->elf32.e_phnum;
  for (int index = 0; index < count && index < MAX_SEGMENTS; index++) {
    union {
      Elf32_Phdr elf32;
      Elf64_Phdr elf64;
    } segment;
    size_t size = wide ? sizeof segment.elf64 : sizeof segment.elf32;
    off_t table = wide ? head->elf64.e_phoff : head->elf32.e_phoff;
    if (pread(fd, &segment, size, table + index * size) != (ssize_t)size) return;
    if (segment.elf32.p_type != PT_INTERP) continue;
    char loader[HEAD_BYTES] = "";
    if (pread(fd, loader, sizeof loader - 1, wide ? segment.elf64.p_offset : segment.elf32.p_offset) > 0)
      FOUND(finding, "missing-loader", "its loader %s is missing", loader);
    return;
  }
}

static const char *name_processor(const union head *head) {
  const unsigned char *machine = (const unsigned char *)&head->elf64.e_machine;
  switch (head->text[EI_DATA] == ELFDATA2MSB ? machine[0] << 8 | machine[1] : machine[1] << 8 | machine[0]) {
    case EM_X86_64: return "amd64";
    case EM_386: return "386";
    case EM_AARCH64: return "arm64";
    case EM_ARM: return "arm";
    case EM_PPC64: return "ppc64";
    case EM_S390: return "s390x";
    default: return "another processor";
  }
}

static void inspect(const char *path, int error, struct finding *finding) {
  union head head = {0};
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  if (fd < 0 || read(fd, head.text, HEAD_BYTES) < 0) return;
  bool is_elf = memcmp(head.text, ELFMAG, SELFMAG) == 0, is_script = memcmp(head.text, "#!", 2) == 0;
  if (error == ENOENT && is_script) inspect_script(head.text + 2, finding);
  else if (error == ENOENT && is_elf) inspect_loader(fd, &head, finding);
  else if (error == ENOEXEC && is_elf) FOUND(finding, "wrong-processor", "a program for %s", name_processor(&head));
  else if (error == ENOEXEC && memcmp(head.text, "\xEF\xBB\xBF#!", 5) == 0)
    FOUND(finding, "no-shebang", "a byte order mark comes before its #! line");
  else if (error == ENOEXEC && !is_script) FOUND(finding, "no-shebang", "neither a Linux program nor a script with a #! line");
}

void fail_to_execute(const char *program, const char *path) {
  int error = errno;
  struct finding finding = {.code = error == ENOENT ? "command-not-found" : error == EACCES ? "not-executable" : NULL};
  if (error == ENOENT || error == ENOEXEC) inspect(path, error, &finding);
  /* The words quote the file, and go into the journal as one line. */
  for (char *at = finding.words; *at; at++)
    if (*at < ' ' || *at > '~') *at = '?';
  set_cause_code(finding.code);
  errno = error;
  if (*finding.words) fail("execute \"%s\" (%s)", program, finding.words);
  fail("execute \"%s\"", program);
}
