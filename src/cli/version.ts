import type { Command } from 'commander';
import type { AgentStatus } from '../agent/introspection.js';
import { UserError } from '../errors/errors.js';
import { packageVersion } from '../host/package.js';
import { connectToAgent, withExamples } from './command.js';
import { printData, withJson } from './output.js';

export function define(command: Command): void {
  withExamples(withJson(command), 'agent version', 'agent version --json').action(async () => {
    const versions = {
      version: packageVersion(),
      nodejs: process.versions.node,
      platform: `${process.platform}/${process.arch}`,
      runningAgent: await askAgentVersion(command),
    };
    printData(command, versions, ({ version, nodejs, platform, runningAgent }) => {
      const remedy = runningAgent === version ? '' : '; restart it to run this release';
      const agent = runningAgent ? `\nThe running agent is ${runningAgent}${remedy}.` : '';
      return `Skiff ${version} (Node.js ${nodejs}, ${platform})${agent}`;
    });
  });
}

/** Undefined if no agent can be asked, which must not keep the command from giving its own version. */
async function askAgentVersion(command: Command): Promise<string | undefined> {
  try {
    return (await (await connectToAgent(command)).json<AgentStatus>('/status')).version;
  } catch (error) {
    if (error instanceof UserError) return undefined;
    throw error;
  }
}
