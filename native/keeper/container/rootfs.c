#include "container/rootfs.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/syscalls.h"
#include "container/mounts.h"
#include "container/overlay.h"

#define MAX_SHARED_MOUNTS 32

struct build {
  int root, shm, null;
  const int *next_shared;
};

static int shared_mounts[MAX_SHARED_MOUNTS];

void take_shared_mounts(const struct spec *spec) {
  size_t count = 0;
  FOR_EACH(bind, spec, "bind") {
    if (!has_word(field(bind, 3), "shared")) continue;
    if (count == MAX_SHARED_MOUNTS) REFUSE("a container can have %d bidirectional mounts at most", MAX_SHARED_MOUNTS);
    int source = open_beneath(field(bind, 2), field(bind, 4));
    shared_mounts[count++] = MUST(syscall(SYS_open_tree, source, "", TREE_CLONE | TREE_RECURSIVE | AT_EMPTY_PATH | O_CLOEXEC),
                                  "share mounts under %s (Linux 5.2 or later is needed)", field(bind, 2));
    close(source);
  }
}

static int open_folder(const char *path) {
  return MUST(open(path, O_PATH | O_DIRECTORY | O_CLOEXEC), "open %s", path);
}

static void mount_layers(const struct spec *spec, int target) {
  struct overlay overlay = {.upper = open_folder("upper"), .work = open_folder("work")};
  FOR_EACH(layer, spec, "layer") {
    if (overlay.lower_count == MAX_OVERLAY_LAYERS) REFUSE("the image has too many layers");
    overlay.lower[overlay.lower_count++] = open_folder(field(layer, 1));
  }
  if (!mount_overlay(&overlay, target, 0, list_values(spec, "overlay-options"))) fail("mount the image's layers");
}

static struct target make_target(const struct build *build, const char *target, enum if_missing if_missing) {
  struct target place;
  if (!find_in_root(build->root, target, if_missing, &place)) fail("make %s in the container", target);
  return place;
}

static bool is_folder(int fd) {
  struct stat status;
  return fstat(fd, &status) == 0 && S_ISDIR(status.st_mode);
}

static void add_mount(struct build *build, directive step) {
  const char *target = field(step, 1), *type = field(step, 2), *flags = field(step, 3);
  struct target place = make_target(build, target, MISSING_MAKES_FOLDER);
  if (mount(type, fd_path(place.fd).text, type, mount_flags(flags), field(step, 4)) < 0 && !has_word(flags, "optional"))
    fail("mount %s on %s", type, target);
  close_target(&place);
}

static void bind_path(struct build *build, const char *target, const char *base, const char *flags, const char *sub) {
  if (has_word(flags, "optional") && access(base, F_OK) < 0) return;
  bool shared = has_word(flags, "shared");
  int source = shared ? *build->next_shared++ : (has_word(flags, "nolinks") ? open_without_links : open_beneath)(base, sub);
  struct target place = make_target(build, target, is_folder(source) ? MISSING_MAKES_FOLDER : MISSING_MAKES_FILE);
  bool done = (shared ? attach_on : bind_on)(&place, source);
  if (done && !shared && !has_word(flags, "slave"))
    done = mount(NULL, fd_path(place.fd).text, NULL, MS_REC | MS_PRIVATE, NULL) == 0;
  if (done && mount_flags(flags)) done = restrict_mount(place.fd, mount_flags(flags));
  if (done && has_word(flags, "rro")) done = make_tree_read_only(place.fd);
  if (!done) fail("mount %s%s%s on %s", base, *sub ? "/" : "", sub, target);
  close(source);
  close_target(&place);
}

static void add_bind(struct build *build, directive step) {
  bind_path(build, field(step, 1), field(step, 2), field(step, 3), field(step, 4));
}

static void add_shm(struct build *build, directive step) {
  if (build->shm < 0) {
    TRY(mkdir(field(step, 2), 01777));
    bind_path(build, field(step, 1), field(step, 2), "nosuid nodev noexec", "");
    return;
  }
  struct target place = make_target(build, field(step, 1), MISSING_MAKES_FOLDER);
  if (!attach_on(&place, build->shm)) fail("mount the pod's shared memory");
  close_target(&place);
}

/* A node of its own keeps the container from changing the owner or mode of the machine's. */
static void add_device(struct build *build, directive step) {
  const char *target = field(step, 1), *source = field(step, 2);
  struct stat device;
  MUST(stat(source, &device), "find the device %s", source);
  char folder[PATH_MAX];
  const char *name = strrchr(target, '/') + 1;
  snprintf(folder, sizeof folder, "%.*s", (int)(name - target), target);
  struct target place = make_target(build, folder, MISSING_MAKES_FOLDER);
  if (mknodat(place.fd, name, device.st_mode, device.st_rdev) < 0) bind_path(build, target, source, "", "");
  else if (device.st_uid || device.st_gid) TRY(fchownat(place.fd, name, device.st_uid, device.st_gid, AT_SYMLINK_NOFOLLOW));
  close_target(&place);
}

static void add_folder(struct build *build, directive step) {
  struct target place = make_target(build, field(step, 1), MISSING_MAKES_FOLDER);
  close_target(&place);
}

static void add_symlink(struct build *build, directive step) {
  struct target place = make_target(build, field(step, 1), MISSING_MAKES_FOLDER);
  if (symlinkat(field(step, 3), place.fd, field(step, 2)) < 0 && errno != EEXIST) fail("link %s", field(step, 2));
  close_target(&place);
}

static void remount_read_only(struct build *build, directive step) {
  struct target place = make_target(build, field(step, 1), MISSING_FAILS);
  if (!restrict_mount(place.fd, MS_RDONLY)) fail("make %s read-only", field(step, 1));
  close_target(&place);
}

static void keep_writable(struct build *build, directive step) {
  struct target place = make_target(build, field(step, 1), MISSING_MAKES_FOLDER);
  if (!bind_on(&place, place.fd)) fail("keep %s writable", field(step, 1));
  close_target(&place);
}

static bool find_existing(const struct build *build, const char *target, struct target *place) {
  if (find_in_root(build->root, target, MISSING_FAILS, place)) return true;
  if (errno != ENOENT && errno != ENOTDIR && errno != EACCES) fail("find %s in the container", target);
  return false;
}

static void protect(struct build *build, directive step) {
  struct target place;
  if (!find_existing(build, field(step, 1), &place)) return;
  if (!bind_on(&place, place.fd) || !make_tree_read_only(place.fd)) fail("make %s read-only", field(step, 1));
  close_target(&place);
}

static void mask(struct build *build, directive step) {
  struct target place;
  if (!find_existing(build, field(step, 1), &place)) return;
  /* Read-only, or a change of mode or owner would be one to the machine's own /dev/null. */
  bool done = is_folder(place.fd) ? mount("tmpfs", fd_path(place.fd).text, "tmpfs", MS_RDONLY, NULL) == 0
                                  : bind_on(&place, build->null) && restrict_mount(place.fd, MS_RDONLY);
  if (!done) fail("hide %s", field(step, 1));
  close_target(&place);
}

static const struct {
  const char *name;
  void (*perform)(struct build *build, directive step);
} steps[] = {
    {"mount", add_mount},  {"bind", add_bind},       {"shm", add_shm},           {"device", add_device},
    {"mkdir", add_folder}, {"symlink", add_symlink}, {"writable", keep_writable}, {"remount-ro", remount_read_only},
    {"protect", protect},  {"mask", mask},
};

void pivot_here(void) {
  MUST(syscall(SYS_pivot_root, ".", "."), "change the root");
  MUST(umount2(".", MNT_DETACH), "let go of the node's files");
  MUST(chdir("/"), "enter the new root");
}

void enter_new_root(const struct spec *spec, int shm, int overlays) {
  MUST(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "keep the container's mounts from the node");
  if (find(spec, "overlays")) {
    int folder = open_folder(find_value(spec, "overlays"));
    MUST(syscall(SYS_move_mount, overlays, "", folder, "", MOVE_BY_FDS), "attach the pod's overlays");
  }
  const char *root = find_value(spec, "root");
  if (find(spec, "layer")) mount_layers(spec, open_folder(root));
  else MUST(mount(root, root, NULL, MS_BIND, NULL), "mount the container's root");

  struct build build = {.root = open_folder(root), .shm = shm, .null = open_beneath("/dev/null", ""),
                        .next_shared = shared_mounts};
  mode_t usual = umask(0);
  FOR_EACH(step, spec, NULL) {
    for (size_t i = 0; i < COUNT(steps); i++)
      if (strcmp(field(step, 0), steps[i].name) == 0) steps[i].perform(&build, step);
  }
  umask(usual);
  if (find(spec, "read-only-root") && !restrict_mount(build.root, MS_RDONLY)) fail("make the root read-only");
  MUST(fchdir(build.root), "enter the container's root");
  pivot_here();
}
