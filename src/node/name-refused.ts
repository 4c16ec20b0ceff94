import { UserError } from '../errors/errors.js';

/** This agent may not be the node of this name. Trying again will not help. */
export class NodeNameRefusedError extends UserError {
  override readonly name = 'NameRefused';
}
