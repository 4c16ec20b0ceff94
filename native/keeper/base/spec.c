#include "base/spec.h"

#include <stdlib.h>
#include <string.h>

#include "base/fail.h"

static int field_count(directive of) { return (unsigned char)*of; }

/* NULL if the directive is cut short. */
static const char *find_end(directive of, const char *limit) {
  const char *at = of + 1;
  for (int i = field_count(of); i > 0; i--) {
    if (!(at = memchr(at, '\0', limit - at))) return NULL;
    at++;
  }
  return at;
}

bool parse_spec(const char *bytes, size_t length, struct spec *spec) {
  *spec = (struct spec){bytes, bytes + length};
  for (directive at = bytes; at < spec->end;)
    if (field_count(at) == 0 || !(at = find_end(at, spec->end))) return false;
  return true;
}

directive next_directive(const struct spec *spec, const char *name, directive previous) {
  for (directive at = previous ? find_end(previous, spec->end) : spec->start; at < spec->end;
       at = find_end(at, spec->end))
    if (!name || strcmp(at + 1, name) == 0) return at;
  return NULL;
}

const char *field(directive of, int index) {
  if (!of || index >= field_count(of)) return "";
  const char *at = of + 1;
  while (index-- > 0) at += strlen(at) + 1;
  return at;
}

long long number_field(directive of, int index) { return strtoll(field(of, index), NULL, 10); }

directive find(const struct spec *spec, const char *name) { return next_directive(spec, name, NULL); }

const char *find_value(const struct spec *spec, const char *name) { return field(find(spec, name), 1); }

char **list_values(const struct spec *spec, const char *name) {
  size_t count = 0;
  FOR_EACH(each, spec, name) count++;
  char **values = calloc(count + 3, sizeof *values), **next = values;
  if (!values) fail("list the %s values", name);
  FOR_EACH(each, spec, name) *next++ = (char *)field(each, 1);
  return values;
}
