/*
 * Feeds standard input, a frame at a time, to everything in the keeper that parses: specs, paths, and a workload's
 * output. Prints how many frames and specs it took. Usage: keeper-fuzz ROOT LOG
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/spec.h"
#include "base/wire.h"
#include "container/namespaces.h"
#include "stdio/log.h"

static void walk(int root, const struct spec *spec) {
  FOR_EACH(each, spec, NULL) {
    struct target place;
    number_field(each, 255);
    if (find_in_root(root, field(each, 1), strlen(field(each, 0)) % 3, &place)) close_target(&place);
    free(list_values(spec, field(each, 0)));
  }
}

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  static char setting[4096];
  struct spec spec;
  parse_spec(setting, 1 + sprintf(setting, "\4log%c%s%c0%c1", 0, argv[2], 0, 0), &spec);
  open_log(&spec);

  int root = open(argv[1], O_PATH), frames = 0, specs = 0;
  for (struct frame frame; receive_frame(STDIN_FILENO, &frame); free_frame(&frame), frames++) {
    parse_namespaces(&frame);
    if (frame.type == FRAME_STDOUT) log_output(STREAM_OUT, frame.payload, frame.length);
    /* A copy of the exact size, so that reading one byte too far is caught. */
    char *exact = memcpy(malloc(frame.length), frame.payload, frame.length);
    if (parse_spec(exact, frame.length, &spec) && ++specs) walk(root, &spec);
    free(exact);
  }
  finish_log();
  printf("%d %d", frames, specs);
  return 0;
}
