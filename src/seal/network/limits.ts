/** What one pod may ask of the relay. docs/sealed-network.md says what happens past each. */
export const LIMITS = {
  clusterDefinitionBytes: 1 << 20,
  destinations: 1000,
  /** Open at once, in each direction. */
  connections: 512,
  /** Requests to the gateway that are under way or pipelined. */
  requests: 512,
  /** Both are Envoy's defaults, so the gateway would refuse more. */
  headerBytes: 60 << 10,
  headers: 100,
  /** To send a request's headers, once begun. */
  headersTimeoutMs: 30_000,
  http2StreamsPerConnection: 256,
  /** The most that is held for one HTTP/2 stream, each way. */
  http2WindowBytes: 512 << 10,
  /** In its place for brpc, which fails a message that is larger than the window instead of waiting. */
  brpcWindowBytes: 64 << 20,
  /** What all streams together may hold beyond twice the ordinary window. */
  http2ExcessBytes: 256 << 20,
  /** DATA frames that wait for a slow reader. Each costs memory, however small it is. */
  http2WaitingFrames: 100_000,
  /** HTTP/2 streams that the pod resets or that are refused. */
  resets: { burst: 1000, perSecond: 100 },
  progressReportBytes: 16 << 10,
  /** How many different ones are recorded. */
  refusals: 100,
  clients: 100,
} as const;
