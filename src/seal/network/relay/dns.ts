// The pod's name server. It answers from the rules alone, and never passes a query on.
import { isIPv4 } from 'node:net';
import { buildReply, type DnsRecord, RECORD_TYPE, REPLY_CODE, readQuery } from '../../../relay/dns.js';
import type { NetworkRules } from '../rules.js';

export class NameServer {
  readonly #addresses: Map<string, string>;
  readonly #suffixes: string[];
  readonly #onRefused: (name: string) => void;

  constructor(dns: Pick<NetworkRules['dns'], 'names' | 'searches'>, onRefused: (name: string) => void) {
    this.#addresses = new Map(dns.names);
    this.#suffixes = dns.searches.map((search) => `.${search}`).sort((a, b) => b.length - a.length);
    this.#onRefused = onRefused;
  }

  /** The reply to any datagram, or undefined if it deserves none. */
  answer(query: Buffer): Buffer | undefined {
    const { question, reply } = readQuery(query);
    if (!question) return reply;
    const { name, type } = question;
    const address = this.#find(name);
    if (address === undefined) {
      // No grant would answer a reverse lookup, and programs make them unasked.
      if (type !== RECORD_TYPE.PTR) this.#noteRefusal(name);
      return buildReply(query, REPLY_CODE.noSuchName, { question });
    }
    const records: DnsRecord[] = type === RECORD_TYPE.A && isIPv4(address) ? [{ name, type: 'A', address }] : [];
    return buildReply(query, REPLY_CODE.ok, { question, records });
  }

  /** The name without each search domain that it ends in, shortest first, and then the name itself. */
  #listStems(name: string): string[] {
    const suffixes = this.#suffixes.filter((suffix) => name.endsWith(suffix));
    return [...suffixes.map((suffix) => name.slice(0, -suffix.length)), name];
  }

  #find(name: string): string | undefined {
    return this.#listStems(name)
      .map((stem) => this.#addresses.get(stem))
      .findLast(Boolean);
  }

  /** A resolver tries a name with each search domain. That is one refusal, or none if another of its tries succeeds. */
  #noteRefusal(name: string): void {
    const stems = this.#listStems(name);
    if (stems.some((stem) => ['', ...this.#suffixes].some((suffix) => this.#find(stem + suffix)))) return;
    const [stem = name] = stems;
    // `a.b.svc` with `cluster.local` looks like `a.b` with `svc.cluster.local`, and is listed by its other tries.
    if (stems[1] !== `${stem}.svc`) this.#onRefused(stem);
  }
}
