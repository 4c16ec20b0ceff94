import type { X509Certificate } from 'node:crypto';
import type { Logger } from 'pino';
import { errorMessage } from '../../errors/errors.js';
import { hasExpired } from '../../kube/certificate-store.js';
import { delayAfter } from '../../time/backoff.js';
import { sleep, sleepToNextPeriod } from '../../time/timers.js';
import { timestamp } from '../../time/timestamp.js';

/** One certificate as it is at this moment. */
export interface CertificateState {
  /** Absent if there is none yet, or none that fits. */
  certificate?: X509Certificate;
  /** Why the node cannot ask for the next one, with the remedy. */
  obstacle?: string;
  /** Gets and stores the next one. Fails with the cause and the remedy. `onPending` is told why it has to wait. */
  renew(onPending: (sentence: string) => void, signal: AbortSignal): Promise<void>;
}

export interface RenewalOptions {
  /** As in "client certificate". */
  name: string;
  /** Answers undefined if there is nothing to look after. */
  read(): Promise<CertificateState | undefined> | CertificateState | undefined;
  log: Logger;
}

/** Timers stand still while a machine sleeps, and others may replace the certificate or put one in place of a token. */
const CHECK_EVERY_MS = 60_000;
/** For a certificate that only its operator can replace. */
const WARN_AHEAD_MS = 30 * 86_400_000;
const RETRY = { initialMs: 2000, maxMs: 300_000, jitter: 0.1 };

/** Renews a certificate when 70% to 90% of its life has passed, as kubelet does, and says when it cannot. */
export class Renewal {
  /** When the present certificate ends. */
  expiresAt: number | undefined;
  /** How often a renewal has failed. */
  errors = 0;
  problem: string | undefined;
  readonly #options: RenewalOptions;
  readonly #share = 0.7 + 0.2 * Math.random();

  constructor(options: RenewalOptions) {
    this.#options = options;
  }

  async keep(signal: AbortSignal): Promise<void> {
    // Renewals in a row count too: a signer whose certificates are due at once must not be asked without a pause.
    for (let tries = 0; !signal.aborted; ) {
      const state = await this.#options.read();
      const { certificate } = state ?? {};
      this.expiresAt = certificate && Date.parse(certificate.validTo);
      const waitMs = state ? this.#findDueTime(state) - Date.now() : CHECK_EVERY_MS;
      if (state && waitMs <= 0) {
        await this.#renew(state, signal);
        tries++;
        await sleep(this.problem || tries > 1 ? delayAfter(tries, RETRY) : 0, signal);
        continue;
      }
      tries = 0;
      this.problem = undefined;
      await (waitMs < CHECK_EVERY_MS ? sleep(waitMs, signal) : sleepToNextPeriod(CHECK_EVERY_MS, signal));
    }
  }

  #findDueTime({ certificate, obstacle }: CertificateState): number {
    if (!certificate) return 0;
    const [from, to] = [Date.parse(certificate.validFrom), Date.parse(certificate.validTo)];
    return Math.max(from + (to - from) * this.#share, obstacle ? to - WARN_AHEAD_MS : 0);
  }

  async #renew(state: CertificateState, signal: AbortSignal): Promise<void> {
    const { name, log } = this.#options;
    const { certificate } = state;
    const setProblem = (cause: string): void => {
      const end = certificate && `${hasExpired(certificate) ? 'expired' : 'expires'} at ${timestamp(this.expiresAt)}`;
      const problem = `${end ? `the ${name} ${end}, and is not renewed` : `the node needs a new ${name}`}: ${cause}`;
      if (problem !== this.problem) log.warn(problem);
      this.problem = problem;
    };
    if (state.obstacle) return setProblem(state.obstacle);
    try {
      await state.renew(setProblem, signal);
      this.problem = undefined;
      log.info(`the node has a new ${name}`);
    } catch (error) {
      if (signal.aborted) return;
      this.errors++;
      setProblem(errorMessage(error));
    }
  }
}
