/*
 * What the agent asks for, as a list of directives. Each is a count of strings in one byte, and then those strings,
 * each ending in NUL; the first names the directive. Nothing is quoted or escaped, so users' text stays text.
 * A spec is only ever in memory, since it holds secrets. Unknown directives are ignored.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct spec {
  const char *start, *end;
};

/* Points at a directive's count byte. */
typedef const char *directive;

/* Checks the whole payload, so that nothing below can read past it. The spec borrows the bytes. */
bool parse_spec(const char *bytes, size_t length, struct spec *spec);

/* The next directive called `name` (any, if NULL) after `previous` (from the start, if NULL). */
directive next_directive(const struct spec *spec, const char *name, directive previous);

#define FOR_EACH(each, spec, name) for (directive each = NULL; (each = next_directive(spec, name, each));)

/* Field 0 is the name. A field or directive that is absent reads as "". */
const char *field(directive of, int index);
long long number_field(directive of, int index);

directive find(const struct spec *spec, const char *name);
const char *find_value(const struct spec *spec, const char *name);

/* The first fields of all directives called `name`, ending in NULL, with room for two more. */
char **list_values(const struct spec *spec, const char *name);
