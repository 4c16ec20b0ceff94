/* Unix sockets, named from the working directory, since a full path may be too long for an address. */
#pragma once

int listen_on(const char *name);
int connect_to(const char *name);

/* Accepts a connection on which a stalled peer can block the caller for a few seconds at most. */
int accept_peer(int listener);
void set_socket_timeout(int socket, int seconds); /* 0 waits for ever */
