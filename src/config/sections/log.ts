import { parseLevels } from '../../log/levels.js';
import { oneOf, path, scalar } from '../kinds.js';
import { setting } from '../setting.js';

/** The agent's own log. */
export const log = {
  level: setting(
    scalar('a level, or levels by module', parseLevels),
    'a level, or levels by module: "warn;pods=debug"',
    {
      default: 'info',
      flag: '--log-level <levels>',
    },
  ),
  format: setting(oneOf(['auto', 'json', 'text']), 'json, text, or auto for text on a terminal only', {
    default: 'auto',
    flag: '--log-format <format>',
  }),
  file: setting(path, 'also write the log to this file, rotated', { flag: '--log-file <file>' }),
};
