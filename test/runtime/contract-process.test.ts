// To try another setting, on a machine that is thrown away afterwards or inside the sandbox of `npm test`:
//   SKIFF_TEST_ISOLATION=userns SKIFF_TEST_UID=1000 npm test -- test/runtime/contract-process.test.ts
import { suite } from '../support/suite.js';
import { type ProcessVariant, processSubject } from './contract/process.js';
import { holdToContract } from './contract/suite.js';

const { SKIFF_TEST_ISOLATION: isolation, SKIFF_TEST_UID: uid } = process.env;

if (isolation) {
  const variant = { isolation, uid: uid ? Number(uid) : undefined } as ProcessVariant;
  await holdToContract(suite('busybox'), () => processSubject(variant));
} else {
  const test = suite('root', 'cni', 'iptables', 'busybox');
  await holdToContract(test, () => processSubject({ isolation: 'namespaces', cni: true }));
}
