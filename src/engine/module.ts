/**
 * A recipe for one long-lived part of a program. `Outputs` maps the name of every module to what it offers to the
 * others (`void` for nothing).
 */
export type Module<Outputs> = { [Name in ModuleName<Outputs>]: ModuleNamed<Outputs, Name> }[ModuleName<Outputs>];

export type ModuleName<Outputs> = keyof Outputs & string;

export interface ModuleNamed<Outputs, Name extends ModuleName<Outputs>> {
  readonly name: Name;
  /** It runs only while all of these do. They need not be installed yet. */
  readonly inputs: readonly ModuleName<Outputs>[];
  /** Resolves once the module is of use to others. `signal` asks it to stop, during the start or after it. */
  start(inputs: Inputs<Outputs>, signal: AbortSignal): Promise<Worker<Outputs[Name]>> | Worker<Outputs[Name]>;
  /** Rewrites its errors before the engine judges them, except the abort that the engine itself caused. */
  filter?(error: unknown): unknown;
}

/** The outputs of a module's declared inputs, as they were when its start began. */
export interface Inputs<Outputs> {
  /** Throws for a module that is not among them. */
  get<Name extends ModuleName<Outputs>>(name: Name): Outputs[Name];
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
