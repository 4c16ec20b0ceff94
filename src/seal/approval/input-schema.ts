// Holds a task's input to an approval's JSON Schema. It loads a large library: import it on demand.
import { Ajv } from 'ajv';
import { Ajv2019 } from 'ajv/dist/2019.js';
import { Ajv2020 } from 'ajv/dist/2020.js';
import { errorMessage, UserError } from '../../errors/errors.js';
import { isMapping, valueAt } from '../../kube/plain-data.js';

/** Says, as a clause, why an input does not satisfy the schema. */
export type InputCheck = (input: string) => string | undefined;

const OLDER_DRAFTS = [
  ['draft-07', Ajv],
  ['2019-09', Ajv2019],
] as const;
const STRINGS = /"[^"\\]*(?:\\.[^"\\]*)*"/g;

/** Refuses a keyword that it does not know, since a mistyped one would allow everything. */
export function compileInputSchema(schema: unknown): InputCheck {
  const draft = String(valueAt(schema, ['$schema']));
  const Validator = OLDER_DRAFTS.find(([name]) => draft.includes(name))?.[1] ?? Ajv2020;
  const ajv = new Validator({ strictTypes: false, strictTuples: false, ownProperties: true, logger: false });
  try {
    if (!isMapping(schema) && typeof schema !== 'boolean') throw new Error('it must be a JSON object');
    // Such a schema would answer with a promise, which is always true.
    if (valueAt(schema, ['$async'])) throw new Error('$async is not a keyword of JSON Schema');
    const validate = ajv.compile(schema);
    return (input) => {
      try {
        const value: unknown = JSON.parse(input);
        if (hasRepeatedKey(input, value)) return 'the input repeats a key, and the app might read the other value';
        return validate(value) ? undefined : ajv.errorsText(validate.errors, { dataVar: 'input' });
      } catch {
        return 'the input is not JSON';
      }
    };
  } catch (cause) {
    throw new UserError(`it is not a valid JSON Schema: ${errorMessage(cause)}`, { cause });
  }
}

/** Outside its strings, JSON has a colon for each key. */
function hasRepeatedKey(text: string, value: unknown): boolean {
  const countKeys = (json: string): number => json.replace(STRINGS, '').replace(/[^:]+/g, '').length;
  return countKeys(text) !== countKeys(JSON.stringify(value));
}
