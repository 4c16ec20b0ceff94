import type { Command } from 'commander';
import { errorMessage, UsageError } from '../errors/errors.js';
import { parseLevels } from '../log/levels.js';
import type { LogLevels } from '../log/logs.js';
import { connectToAgent, withExamples } from './command.js';
import { printData, table, withJson } from './output.js';

export function define(command: Command): void {
  withJson(command)
    .argument('[levels...]', 'LEVEL for the root, or MODULE=LEVEL; "unspecified" makes a module follow the root')
    .option('--reset', 'first go back to the configured levels')
    .action(async (words: string[], { reset }: { reset?: true }) => {
      const levels = words.join(';');
      try {
        parseLevels(levels);
      } catch (error) {
        throw new UsageError(errorMessage(error));
      }
      const agent = await connectToAgent(command);
      const method = levels || reset ? 'PUT' : 'GET';
      printData(command, await agent.json<LogLevels>('/log-level', { method, query: { levels, reset } }), describe);
    });
  withExamples(command, 'agent log-level', 'agent log-level warn pods=debug', 'agent log-level --reset');
}

function describe({ levels, modules }: LogLevels): string {
  const rows = Object.entries(modules).sort(([a], [b]) => a.localeCompare(b));
  return `${levels}\n\n${table([['MODULE', 'LEVEL'], ...rows])}`;
}
