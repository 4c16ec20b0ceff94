export type { Plugin } from '../pods/plugin.js';
