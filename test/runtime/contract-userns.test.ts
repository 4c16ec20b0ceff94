import { suite } from '../support/suite.js';
import { processSubject } from './contract/process.js';
import { holdToContract } from './contract/suite.js';

await holdToContract(suite('root', 'busybox'), () => processSubject({ isolation: 'userns', uid: 1000 }));
