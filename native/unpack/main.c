// Writes and copies image layers.
//
//   skiff-unpack extract TARGET [LOWER…]   Unpacks the tar archive on standard input into the new folder TARGET, and
//                                          prints the number of its entries. The lower layers may still be in the
//                                          making: one byte on descriptor 3 says that they are complete.
//   skiff-unpack merge TARGET [LAYER…]     Copies what the layers add up to into TARGET, which is new or empty.
//   skiff-unpack sync FOLDER               Waits until the file system of FOLDER is on disk.
//
// Layers are given the lowest first.
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "commands.h"
#include "fail.h"

static void sync_file_system(const char *folder) {
  int fd = open(folder, O_RDONLY | O_DIRECTORY);
  if (fd < 0 || syncfs(fd) < 0) fail_on("sync", folder);
}

int main(int argc, char **argv) {
  const char *command = argc < 3 ? "" : argv[1];
  umask(0);
  if (!strcmp(command, "extract")) extract_layer(argv[2], argv + 3, (size_t)argc - 3);
  else if (!strcmp(command, "merge")) merge_layers(argv[2], argv + 3, (size_t)argc - 3);
  else if (!strcmp(command, "sync")) sync_file_system(argv[2]);
  else fail("usage: skiff-unpack extract|merge|sync FOLDER [LAYER...]");
  return 0;
}
