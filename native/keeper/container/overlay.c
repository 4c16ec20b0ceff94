#include "container/overlay.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/paths.h"

#define MOUNT_DATA_SIZE 4096

bool mount_overlay(const struct overlay *overlay, int target, unsigned long flags, char *const *choices) {
  char folders[MOUNT_DATA_SIZE - 128], options[MOUNT_DATA_SIZE];
  size_t length = sprintf(folders, "upperdir=%d,workdir=%d,lowerdir=", overlay->upper, overlay->work);
  for (size_t i = 0; i < overlay->lower_count; i++) {
    if (length + 16 > sizeof folders) REFUSE("the image has too many layers");
    length += sprintf(folders + length, "%d:", overlay->lower[i]);
  }
  folders[length - 1] = '\0';

  int home = open_beneath(".", ""), mounted = -1;
  MUST(chdir("/proc/self/fd"), "enter /proc");
  for (errno = EINVAL; *choices && mounted < 0 && errno == EINVAL; choices++) {
    snprintf(options, sizeof options, "%s%s", folders, *choices);
    mounted = mount("overlay", fd_path(target).text, "overlay", flags, options);
  }
  int cause = errno;
  MUST(fchdir(home), "leave /proc");
  close(home);
  errno = cause;
  return mounted == 0;
}

void mount_overlay_on_folder(const char *base, const char *sub, const char *upper, const char *work, const char *target,
                             char *const *choices) {
  if (mkdir(target, 0700) < 0 && errno != EEXIST) fail("make %s", target);
  struct overlay overlay = {open_beneath(upper, ""), open_beneath(work, ""), 1, {open_without_links(base, sub)}};
  int folder = open_beneath(target, "");
  if (!mount_overlay(&overlay, folder, MS_NOSUID | MS_NODEV, choices)) fail("mount an overlay of %s/%s", base, sub);
  close(folder);
  close(overlay.upper);
  close(overlay.work);
  close(overlay.lower[0]);
}
