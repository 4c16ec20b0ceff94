import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Duplex } from 'node:stream';
import type { TLSSocket } from 'node:tls';
import { errorMessage, UserError } from '../../errors/errors.js';
import { PodAccessError } from '../../pod-api/runner.js';
import { refuseUpgrade } from '../../streams/handshake.js';
import { type MetricFamily, sendMetrics } from '../prometheus.js';
import { type AccessOptions, Authorizer, acceptsTokens, authenticate, type Right } from './access.js';
import { collectCadvisorMetrics } from './cadvisor.js';
import { HttpError } from './errors.js';
import { serveContainerLogs } from './logs.js';
import { collectKubeletMetrics, collectProbeMetrics, collectResourceMetrics } from './metrics.js';
import { type KubeletRequest, listVisiblePods, type Route, type ServedNode } from './route.js';
import { attach, exec, portForward } from './streams.js';
import { buildStatsSummary } from './summary.js';
import { TokenAuthenticator } from './tokens.js';

const TEXT = 'text/plain; charset=utf-8';
const POD = '(?<namespace>[^/]+)/(?<name>[^/]+)';
const UID = '(?:/(?<uid>[^/]+))?';
const CONTAINER = '(?<container>[^/]+)';

const read = (...subresources: string[]): Right => ({ verb: 'get', subresources });
/** Whatever the method: a WebSocket starts with GET, and the right to read must not be enough to run commands. */
const ENTER: Right = { verb: 'create', subresources: ['proxy'] };

const ROUTES: Route[] = [
  { path: compilePath(`/containerLogs/${POD}/${CONTAINER}`), right: read('proxy'), answer: serveContainerLogs },
  { path: compilePath(`/exec/${POD}${UID}/${CONTAINER}`), right: ENTER, upgrade: exec },
  { path: compilePath(`/attach/${POD}${UID}/${CONTAINER}`), right: ENTER, upgrade: attach },
  { path: compilePath(`/portForward/${POD}${UID}`), right: ENTER, upgrade: portForward },
  createDocumentRoute('/pods', read('pods', 'proxy'), buildPodList),
  createDocumentRoute('/healthz(?:/ping)?', read('healthz', 'proxy'), checkHealth),
  createDocumentRoute('/configz', read('configz', 'proxy'), ({ settings }) => ({ kubeletconfig: settings })),
  createDocumentRoute('/stats/summary', read('stats'), buildStatsSummary),
  createMetricsRoute('/metrics', collectKubeletMetrics),
  createMetricsRoute('/metrics/cadvisor', collectCadvisorMetrics),
  createMetricsRoute('/metrics/probes', collectProbeMetrics),
  createMetricsRoute('/metrics/resource', collectResourceMetrics),
];

/** Takes every request through authentication and authorization to its route. */
export class KubeletApi {
  readonly #served: ServedNode;
  readonly #tokens: TokenAuthenticator | undefined;
  readonly #authorizer: Authorizer;
  readonly #onAuthorized: (socket: TLSSocket) => void;

  constructor(options: ServedNode & Omit<AccessOptions, 'nodeName'>, onAuthorized: (socket: TLSSocket) => void) {
    this.#onAuthorized = onAuthorized;
    this.#served = options;
    this.#tokens = acceptsTokens(options) ? new TokenAuthenticator(options, options.log) : undefined;
    this.#authorizer = new Authorizer({ ...options, nodeName: options.node.name });
  }

  async answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    try {
      const { route, call } = await this.#admit(request);
      if (!('answer' in route)) throw new HttpError(400, 'Upgrade request required');
      if (request.method !== 'GET') throw new HttpError(405, '405: Method Not Allowed');
      if (response.destroyed) return;
      await route.answer(call, response, this.#served);
      response.end();
    } catch (error) {
      if (response.destroyed) return;
      const status = this.#toHttpStatus(error, request);
      if (response.headersSent) return void response.destroy();
      // An unknown caller must not keep the connection, or have a body read.
      if (status === 401 || status === 429) response.setHeader('connection', 'close');
      response.writeHead(status, { 'content-type': TEXT }).end(errorMessage(error));
    }
  }

  async upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    try {
      const { route, call } = await this.#admit(request);
      if (!('upgrade' in route)) throw new HttpError(400, 'this path takes no upgrade');
      await route.upgrade(call, socket, head, this.#served);
    } catch (error) {
      refuseUpgrade(socket, this.#toHttpStatus(error, request), errorMessage(error));
    }
  }

  async #admit(request: IncomingMessage): Promise<{ route: Route; call: KubeletRequest }> {
    const socket = request.socket as TLSSocket;
    const caller = authenticate(socket) ?? (await this.#tokens?.authenticate(request.headers.authorization));
    if (!caller) throw new HttpError(401, 'Unauthorized');
    const [path = '', ...search] = (request.url ?? '').split('?');
    const route = ROUTES.find((candidate) => candidate.path.test(path));
    await this.#authorizer.check(caller, route?.right ?? read('proxy'));
    this.#onAuthorized(socket);
    if (!route) throw new HttpError(404, '404 page not found');
    // The query is left out: a command's arguments may be secret.
    if (route.right === ENTER) this.#served.log.info(`${caller.user} opens ${path}`);
    const params = route.path.exec(path)?.groups ?? {};
    return { route, call: { request, params, query: new URLSearchParams(search.join('?')) } };
  }

  #toHttpStatus(error: unknown, request: IncomingMessage): number {
    if (error instanceof HttpError) return error.status;
    if (error instanceof PodAccessError) return error.code === 'Forbidden' ? 403 : 400;
    const path = request.url?.split('?')[0];
    if (!(error instanceof UserError)) this.#served.log.error({ err: error }, `the kubelet API failed at ${path}`);
    return 500;
  }
}

function compilePath(path: string): RegExp {
  return new RegExp(`^${path}/?$`);
}

type Make<T> = (served: ServedNode, query: URLSearchParams) => Promise<T> | T;

/** A route that answers with text, or with anything else as JSON. */
function createDocumentRoute(path: string, right: Right, make: Make<string | object>): Route {
  return {
    path: compilePath(path),
    right,
    async answer({ query }, response, served): Promise<void> {
      const content = await make(served, query);
      const isText = typeof content === 'string';
      response.writeHead(200, { 'content-type': isText ? TEXT : 'application/json' });
      response.write(isText ? content : JSON.stringify(content));
    },
  };
}

function createMetricsRoute(path: string, collect: Make<MetricFamily[]>): Route {
  return {
    path: compilePath(path),
    right: read('metrics'),
    answer: async ({ query }, response, served) => sendMetrics(response, await collect(served, query)),
  };
}

function buildPodList(served: ServedNode): object {
  const items = listVisiblePods(served)
    .filter(({ dropped }) => !dropped)
    .map((view) => ({
      ...view.pod,
      metadata: { ...view.pod.metadata, name: served.getPublicName(view) },
      status: view.status,
    }));
  return { kind: 'PodList', apiVersion: 'v1', metadata: {}, items };
}

function checkHealth({ problem }: ServedNode): string {
  const reason = problem();
  if (reason) throw new HttpError(500, `healthz check failed: ${reason}`);
  return 'ok';
}
