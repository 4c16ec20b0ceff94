/* Why the kernel refused to run a file. Its errno does not say: ENOENT may mean the file, its interpreter or its loader. */
#pragma once

/* Fails for the `errno` that execve left for `path`, which the container's command calls `program`. */
_Noreturn void fail_to_execute(const char *program, const char *path);
