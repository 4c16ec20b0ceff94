import { parseLevels } from '../../log/levels.js';
import { bytes, integer, oneOf, path, scalar, serverUrl } from '../kinds.js';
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
  maxSize: setting(bytes, 'the size at which the log file is rotated', { default: '10Mi' }),
  maxFiles: setting(integer(1, 1000), 'how many log files are kept, the current one included', { default: 5 }),
  remote: {
    url: setting(serverUrl, 'also post the log to this URL, as lines of JSON'),
    bufferSize: setting(bytes, 'how much of the log waits while that URL is away; the oldest goes first', {
      default: '4Mi',
    }),
  },
};
