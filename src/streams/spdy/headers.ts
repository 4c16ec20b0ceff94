import { constants, deflateRawSync, inflateRawSync } from 'node:zlib';
import { ProtocolError } from '../errors.js';

export type Headers = Map<string, string>;

export const MAX_HEADER_BYTES = 16 * 1024;
const WINDOW_BYTES = 32 * 1024;

// The compression dictionary that the SPDY/3 specification fixes: these words, each after its length, then the text.
const DICTIONARY_WORDS =
  'options,head,post,put,delete,trace,accept,accept-charset,accept-encoding,accept-language,accept-ranges,age,allow' +
  ',authorization,cache-control,connection,content-base,content-encoding,content-language,content-length,content-lo' +
  'cation,content-md5,content-range,content-type,date,etag,expect,expires,from,host,if-match,if-modified-since,if-n' +
  'one-match,if-range,if-unmodified-since,last-modified,location,max-forwards,pragma,proxy-authenticate,proxy-autho' +
  'rization,range,referer,retry-after,server,te,trailer,transfer-encoding,upgrade,user-agent,vary,via,warning,www-a' +
  'uthenticate,method,get,status,200 OK,version,HTTP/1.1,url,public,set-cookie,keep-alive,origin';
const DICTIONARY_TEXT =
  '100101201202205206300302303304305306307402405406407408409410411412413414415416417502504505203 Non-Authoritative ' +
  'Information204 No Content301 Moved Permanently400 Bad Request401 Unauthorized403 Forbidden404 Not Found500 Inter' +
  'nal Server Error501 Not Implemented503 Service UnavailableJan Feb Mar Apr May Jun Jul Aug Sept Oct Nov Dec 00:00' +
  ':00 Mon, Tue, Wed, Thu, Fri, Sat, Sun, GMTchunked,text/html,image/png,image/jpg,image/gif,application/xml,applic' +
  'ation/xhtml+xml,text/plain,text/javascript,publicprivatemax-age=gzip,deflate,sdchcharset=utf-8charset=iso-8859-1' +
  ',utf-,*,enq=0.';
export const DICTIONARY = Buffer.concat([
  ...DICTIONARY_WORDS.split(',').map(prefixLength),
  Buffer.from(DICTIONARY_TEXT),
]);
/** Opens a zlib stream that uses the dictionary, which it names by its Adler-32 sum. */
const ZLIB_PREAMBLE = Buffer.from('78bbe3c6a7c2', 'hex');

/**
 * One connection's header blocks. Each direction is a single zlib stream, flushed after every block. A flush ends on
 * a byte boundary, so a block can be handled on its own, synchronously, given the text that came before it.
 */
export class HeaderCodec {
  #hasSent = false;
  #received: Buffer | undefined;

  encode(headers: Headers): Buffer {
    const plain = Buffer.concat([uint32(headers.size), ...[...headers].flat().map(prefixLength)]);
    const block = deflateRawSync(plain, { finishFlush: constants.Z_SYNC_FLUSH });
    if (this.#hasSent) return block;
    this.#hasSent = true;
    return Buffer.concat([ZLIB_PREAMBLE, block]);
  }

  /** Every block received must pass through here, in order. */
  decode(block: Buffer): Headers {
    const dictionary = this.#received ?? DICTIONARY;
    try {
      const plain = inflateRawSync(this.#received ? block : block.subarray(ZLIB_PREAMBLE.length), {
        dictionary,
        finishFlush: constants.Z_SYNC_FLUSH,
        maxOutputLength: MAX_HEADER_BYTES,
      });
      this.#received = Buffer.concat([dictionary, plain]).subarray(-WINDOW_BYTES);
      return parse(plain);
    } catch (cause) {
      throw new ProtocolError(`a SPDY header block is damaged or larger than ${MAX_HEADER_BYTES} bytes`, { cause });
    }
  }
}

/** A read past the end throws, which is how a false count or length is found. */
function parse(plain: Buffer): Headers {
  let offset = 4;
  const next = (): string => {
    const start = offset + 4;
    offset = start + plain.readUInt32BE(offset);
    if (offset > plain.length) throw new RangeError('a header runs past the end of its block');
    return plain.toString('utf8', start, offset);
  };
  const headers: Headers = new Map();
  for (let left = plain.readUInt32BE(0); left > 0; left--) headers.set(next().toLowerCase(), next());
  return headers;
}

function prefixLength(text: string): Buffer {
  return Buffer.concat([uint32(Buffer.byteLength(text)), Buffer.from(text)]);
}

export function uint32(value: number): Buffer {
  const bytes = Buffer.allocUnsafe(4);
  bytes.writeUInt32BE(value);
  return bytes;
}
