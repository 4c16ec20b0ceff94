// The child's end of a Node.js 'ipc' channel: lines of JSON, each of which may carry a descriptor.
#pragma once

#define CHANNEL 3

// Sends one message. The program ends, quietly, once the parent has gone.
void send_message(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Sends {"id": id} with `fd`, which the parent gets as a "net.Server", "net.Socket" or "dgram.Socket".
void send_socket(unsigned id, int fd, const char *type, int family);
// Reads once, and calls `handle` with each whole line.
void receive_lines(void (*handle)(const char *line));
