/** Per connection. A forwarded TCP connection takes two. */
export const MAX_OPEN_STREAMS = 1024;
/** A WebSocket message is held whole. */
export const MAX_WEBSOCKET_MESSAGE_BYTES = 16 * 1024 * 1024;
/** For an upgrade to be answered, and for a client to open the streams that belong together. */
export const STREAM_CREATION_MS = 30_000;
export const PING_INTERVAL_MS = 15_000;
/** How long a client may take to hang up after the last output. */
export const LINGER_MS = 5 * 60_000;
/** A request's line and headers, where an exec's command travels. It is kubelet's 1 MiB, with Go's 4 KiB of slack. */
export const MAX_REQUEST_HEAD_BYTES = 2 ** 20 + 4096;
