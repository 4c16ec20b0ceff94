/**
 * A recipe for one long-lived part of a program. `Outputs` maps the name of every module to what it offers to the
 * others (`void` for nothing).
 */
export type Module<Outputs> = { [Name in NameIn<Outputs>]: ModuleNamed<Outputs, Name> }[NameIn<Outputs>];

export type NameIn<Outputs> = keyof Outputs & string;

export interface ModuleNamed<Outputs, Name extends NameIn<Outputs>> {
  readonly name: Name;
  /** It runs only while all of these do. They need not be installed yet. */
  readonly inputs: readonly NameIn<Outputs>[];
  /** It runs without these too, and is restarted whenever one of them starts or stops. */
  readonly optionalInputs?: readonly NameIn<Outputs>[];
  /** Resolves once the module is of use to others. `signal` asks it to stop, during the start or after it. */
  start(inputs: Inputs<Outputs>, signal: AbortSignal): Promise<Worker<Outputs[Name]>> | Worker<Outputs[Name]>;
  /** Rewrites its errors before the engine judges them, except the abort that the engine itself caused. */
  filter?(error: unknown): unknown;
}

/** The outputs of a module's declared inputs, as they were when its start began. */
export interface Inputs<Outputs> {
  /** Throws `MissingInput` for a module that is undeclared, or optional and not running. */
  get<Name extends NameIn<Outputs>>(name: Name): Outputs[Name];
  /** For an optional input. */
  find<Name extends NameIn<Outputs>>(name: Name): Outputs[Name] | undefined;
}

/** A module that has started. */
export type Worker<Output = void> = Lifetime & (undefined extends Output ? { output?: Output } : { output: Output });

export interface Lifetime {
  /** Settles when its work ends, by itself or after the signal. Without it, the worker lasts until the signal. */
  done?: Promise<unknown>;
  /** Releases what it holds. Called once, after `done` and after the modules that used its output have ended. */
  close?(): Promise<void> | void;
  /** Why it cannot do its job at this moment, though it runs and will recover by itself. Must answer from memory. */
  problem?(): string | undefined;
  /** Facts for people who inspect the program. No secrets. */
  report?(): Record<string, unknown>;
}
