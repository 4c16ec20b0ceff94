# Each folder here is one program: the C files in and below NAME/ become dist/native/skiff-NAME.
OUT      ?= ../dist/native
CFLAGS   ?= -O2
REQUIRED := -std=gnu11 -D_GNU_SOURCE -D_FORTIFY_SOURCE=2 -fstack-protector-strong -ffunction-sections -fdata-sections \
            -Wall -Wextra -Wshadow -Wformat=2 -Wstrict-prototypes -Wmissing-prototypes -Werror

# Static programs start sooner, share more memory and run inside any image. Not every machine has a static C library.
STATIC  := $(shell echo 'int main(void) { return 0; }' | $(CC) -static -x c -o /dev/null - 2>/dev/null && echo -static)
LDFLAGS ?= $(STATIC) -Wl,--gc-sections -s

PROGRAMS := $(patsubst %/main.c,$(OUT)/skiff-%,$(wildcard */main.c))

all: $(PROGRAMS) $(OUT)/syscalls.txt $(OUT)/syscalls-x86.txt

# The rename lets a build replace a program that is running.
.SECONDEXPANSION:
$(OUT)/skiff-%: $$(wildcard %/*.[ch]) $$(wildcard %/*/*.[ch]) Makefile
	mkdir -p $(OUT)
	$(CC) $(REQUIRED) $(CFLAGS) -iquote $* -o $@.new $(filter %.c,$^) $(LDFLAGS)
	mv $@.new $@

# Lines of "name" number, for compiling seccomp profiles.
$(OUT)/syscalls.txt: Makefile
	mkdir -p $(OUT)
	{ echo '#include <asm/unistd.h>'; \
	  echo '#include <asm/unistd.h>' | $(CC) -dM -E - | sed -n 's/^#define __NR_\([a-z0-9_]*\) .*/"\1" __NR_\1/p'; \
	} | $(CC) -E -P - | grep -v '"syscalls"' >$@

# The same for 32-bit x86 programs. Empty on other processors, whose headers describe no second architecture.
$(OUT)/syscalls-x86.txt: Makefile
	mkdir -p $(OUT)
	printf '#ifdef __x86_64__\n#include <asm/unistd_32.h>\n#endif\n' | $(CC) -dM -E - | \
	  sed -n 's/^#define __NR_\([a-z0-9_]*\) \([0-9]*\)$$/"\1" \2/p' >$@

.PHONY: all
