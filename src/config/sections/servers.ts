// The ports on which the agent listens.
import { duration, ip, list, listenAddress, oneOf, path, port, scalar, text, yesNo } from '../kinds.js';
import { setting } from '../setting.js';

const addressOrOff = scalar(
  'an address such as 127.0.0.1:10248, or off',
  (word, place) => (/^(off|false)$/i.test(word) ? ('off' as const) : listenAddress.read(word, place)),
  listenAddress.schema,
);

export const health = {
  listen: setting(addressOrOff, 'where health and metrics are served, or off; 127.0.0.1:10248 unless given', {
    flag: '--health-listen <address>',
  }),
  profiles: setting(yesNo, 'serve CPU and heap profiles on the health port too', {
    default: false,
    flag: '--enable-pprof',
  }),
};

const cipherSuite = scalar('a name such as TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256', (word) =>
  /^TLS_\w+$/.test(word) ? word : undefined,
);

export const kubeletApi = {
  clientCaFile: setting(path, 'serve the kubelet API (logs, exec) to callers with a certificate from this CA', {
    flag: '--client-ca-file <file>',
  }),
  port: setting(port, "the kubelet API's port", { default: 10_250, flag: '--port <port>' }),
  address: setting(ip, 'the address that it listens on; all unless given'),
  allowedClients: setting(
    list(text),
    "its callers, by their certificates' common names; else the control plane decides",
    {
      default: [],
      flag: '--allowed-clients <names>',
    },
  ),
  bearerTokens: setting(yesNo, 'also let in callers with a token that the control plane accepts', { default: true }),
  cacheTtl: {
    tokens: setting(duration, 'how long the review of a token is remembered', { default: '2m' }),
    allowed: setting(duration, "how long the control plane's yes to a caller is remembered", { default: '5m' }),
    denied: setting(duration, 'how long its no is remembered', { default: '30s' }),
  },
  requestCertificate: setting(yesNo, 'have the control plane sign its certificate, and renew it', { default: false }),
  minTlsVersion: setting(oneOf(['1.2', '1.3']), 'the oldest TLS that it speaks', { default: '1.2' }),
  cipherSuites: setting(list(cipherSuite), "the only ciphers for TLS 1.2, by IANA's names", { default: [] }),
  certFile: setting(path, "the kubelet API's certificate; the node makes its own unless given", {
    flag: '--tls-cert-file <file>',
  }),
  keyFile: setting(path, "that certificate's key, if it is in another file", { flag: '--tls-private-key-file <file>' }),
};
