import * as v from 'valibot';
import { UserError } from '../../errors/errors.js';
import { hasStatus } from '../../kube/errors.js';
import type { Secret } from '../../kube/types.js';
import { Semaphore } from '../../time/semaphore.js';
import { createCleartextError, crossesNetworkInClear } from '../cleartext.js';
import type { Deployer } from '../deployer.js';
import { toCollection } from '../kinds.js';
import type { Manifest } from '../manifest.js';
import { checkShape } from '../shape.js';
import { ChartUnavailable } from './helm.js';
import { ChartLogin } from './request.js';

const SECRET = 'chart-authentication';

/** Logins to chart repositories, kept in a Secret of the agent's namespace. One serves its whole `scheme://host`. */
export class ChartLogins {
  readonly #deployer: Deployer;
  readonly #namespace: string;
  readonly #allowCleartext: boolean;
  readonly #writers = new Semaphore(1);

  constructor(deployer: Deployer, namespace: string, allowCleartext = false) {
    this.#allowCleartext = allowCleartext;
    this.#deployer = deployer;
    this.#namespace = namespace;
  }

  async find(repoUrl: string): Promise<ChartLogin | undefined> {
    try {
      const login = Object.values(await this.#read()).findLast(({ url }) => parseOrigin(url) === parseOrigin(repoUrl));
      if (login?.userName && !this.#allowCleartext && crossesNetworkInClear(new URL(login.url))) {
        throw new ChartUnavailable(createCleartextError(`the login for ${parseOrigin(login.url)}`, 'https').message);
      }
      return login;
    } catch (error) {
      // A credential that cannot read logins can still install from open repositories.
      if (hasStatus(error, 403)) return undefined;
      throw error;
    }
  }

  /** Stores the login, and resolves with the Secret that holds it. */
  add(login: ChartLogin): Promise<Manifest> {
    return this.#writers.take(async () => {
      const others = Object.entries(await this.#read()).filter(
        ([, { url }]) => parseOrigin(url) !== parseOrigin(login.url),
      );
      const info = JSON.stringify(Object.fromEntries([...others, [parseOrigin(login.url), login]]));
      return this.#deployer.apply({
        apiVersion: 'v1',
        kind: 'Secret',
        metadata: { name: SECRET, namespace: this.#namespace },
        data: { info: Buffer.from(info).toString('base64') },
      });
    });
  }

  async #read(): Promise<Record<string, ChartLogin>> {
    const secret = await this.#deployer.find<Secret>(toCollection('Secret', this.#namespace), SECRET);
    const place = `the key info of Secret ${this.#namespace}/${SECRET}`;
    let logins: unknown;
    try {
      logins = JSON.parse(Buffer.from(secret?.data?.info ?? '', 'base64').toString() || '{}');
    } catch {
      throw new UserError(`${place} is not JSON; fix or delete it`);
    }
    return checkShape(v.record(v.string(), ChartLogin), logins, () => place);
  }
}

function parseOrigin(url: string): string | undefined {
  return URL.canParse(url) ? new URL(url).origin : undefined;
}
