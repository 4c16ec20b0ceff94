import * as v from 'valibot';
import { UserError } from '../errors/errors.js';
import { type FieldPath, fieldName } from '../kube/yaml.js';

/**
 * Checks a value from a file or from the platform. The error names the first wrong field, after what `locate` says of
 * it. It never quotes the value, which may be a secret.
 */
export function checkShape<Schema extends v.GenericSchema>(
  schema: Schema,
  value: unknown,
  locate: (field: FieldPath) => string,
): v.InferOutput<Schema> {
  const result = v.safeParse(schema, value, { abortEarly: true, message: explain });
  if (result.success) return result.output;
  const [{ path = [], message }] = result.issues;
  const field = path.map(({ key }) => (typeof key === 'number' ? key : String(key)));
  throw new UserError(`${locate(field)}: ${fieldName(field) || 'it'} ${message}`);
}

function explain({ expected, input }: v.BaseIssue<unknown>): string {
  if (expected === 'never') return 'is not a known field';
  if (input === undefined) return 'is missing';
  return expected ? `must be ${expected}` : 'is not valid';
}
