import { type RequestOptions, request } from 'node:https';
import { text } from 'node:stream/consumers';
import type { TLSSocket } from 'node:tls';

export interface Answer {
  status: number | undefined;
  body: string;
  /** Of the server's certificate. */
  fingerprint: string;
}

/** Calls a kubelet API on loopback, on a new connection. Give `cert` and `key` to be someone. */
export function callKubelet(port: number, path: string, options: RequestOptions = {}): Promise<Answer> {
  return new Promise((resolve, reject) => {
    request({ host: '127.0.0.1', port, path, agent: false, rejectUnauthorized: false, ...options }, (response) => {
      const fingerprint = (response.socket as TLSSocket).getPeerCertificate().fingerprint256;
      text(response).then((body) => resolve({ status: response.statusCode, body, fingerprint }), reject);
    })
      .on('error', reject)
      .end();
  });
}
