/** One thing that was checked about the machine. */
export interface Finding {
  subject: string;
  /** `limited` costs speed or enforcement; `failed` keeps every pod from running. */
  verdict: 'ok' | 'limited' | 'failed';
  detail: string;
  remedy?: string;
}
