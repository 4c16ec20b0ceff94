import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { create } from 'tar';
import { temporaryFolder } from './folders.js';

export interface Chart {
  name: string;
  version: string;
  /** By path inside the chart. */
  files: Record<string, string>;
}

/** A Helm chart repository on loopback, behind `USER:PASSWORD` if that is given. */
export async function startChartRepository(charts: Chart[], login?: string) {
  const served = new Map<string, Buffer | string>();
  const entries: Record<string, object[]> = {};
  for (const { name, version, files } of charts) {
    const metadata = { apiVersion: 'v2', name, version };
    const content = Object.entries({ 'Chart.yaml': JSON.stringify(metadata), ...files });
    const cwd = temporaryFolder(Object.fromEntries(content.map(([path, text]) => [`${name}/${path}`, text])));
    served.set(`/${name}-${version}.tgz`, await buffer(create({ cwd, gzip: true }, [name])));
    (entries[name] ??= []).push({ ...metadata, urls: [`${name}-${version}.tgz`] });
  }
  served.set('/index.yaml', JSON.stringify({ apiVersion: 'v1', entries }));

  const server = createServer(({ url = '', headers }, response) => {
    if (login && headers.authorization !== `Basic ${Buffer.from(login).toString('base64')}`)
      response.writeHead(401).end();
    else response.writeHead(served.has(url) ? 200 : 404).end(served.get(url));
  });
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}/` };
}
