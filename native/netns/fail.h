#pragma once

#include <err.h>

// The same as the other native programs.
#define FAILURE_EXIT_CODE 125

// Both end the program with a message on standard error. FAIL adds the cause in errno.
#define FAIL(...) err(FAILURE_EXIT_CODE, __VA_ARGS__)
#define REFUSE(...) errx(FAILURE_EXIT_CODE, __VA_ARGS__)
