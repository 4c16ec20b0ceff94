// Prints the compiled test files that `npm run test:unit` gives to ava.
//
// Loading ava costs more than most of these files' tests. So a file that would skip every test is left out, and files
// that need no process of their own are imported into a few shared ones.
import { readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const SHARED_PROCESSES = 4;

const IMPORTS_AVA = /^import test(?:, \{\})? from "ava";$/m;
const DECLARES_SUITE = /^const test = (suite\(.*\));$/m;
const SUITE_CALL = /\bsuite\([^)]*\)/g;
/** A need that this misses costs only time: `suite` still skips those tests. */
const ROOT_OR_SERVER = /"(root|docker-registry)"|\.\.\.(controlPlane|containerdNeeds|sealedNeeds)/;
/** Hooks, the environment, the module cache and a clock that stays fake all belong to the whole process. */
const USES_ITS_PROCESS = /\btest\.(?!serial\(|js)|\bprocess\.env\b|\bcreateRequire\b|^const clock =/m;
/** ava takes no more tests once a file has yielded. */
const TOP_LEVEL_AWAIT = /^(?!.*=>)(\S.* )?await /m;
/** Their tests wait for seconds, side by side, and a shared process runs one test at a time. */
const WAITS =
  /^cli\/(approvals|program)|gitops\/|registry-faults|containerd\/agent|manifests\/source|kube\/client|receipts\/(log|commands)/;

interface TestFile {
  name: string;
  path: string;
  code: string;
}

const folder = fileURLToPath(new URL('..', import.meta.url));
const files = readdirSync(folder, { recursive: true, encoding: 'utf8' })
  .filter((name) => name.endsWith('.test.js') && !name.startsWith('vm/'))
  .sort()
  .map((name) => ({ name, path: join(folder, name), code: readFileSync(join(folder, name), 'utf8') }))
  .filter((file) => !skipsEveryTest(file));
const sharing = files.filter(canShare);

for (const file of files) if (!sharing.includes(file)) console.log(file.path);
for (const file of sharing) writeFileSync(file.path, makeSerial(file));

for (let group = 0; group < SHARED_PROCESSES; group++) {
  const path = join(folder, `shared-${group + 1}.test.js`);
  const members = sharing.filter((_, at) => at % SHARED_PROCESSES === group);
  writeFileSync(path, members.map(({ name }) => `import "./${name}";\n`).join(''));
  console.log(path);
}

function skipsEveryTest({ code }: TestFile): boolean {
  const suites = code.match(SUITE_CALL) ?? [];
  return !IMPORTS_AVA.test(code) && suites.length > 0 && suites.every((call) => ROOT_OR_SERVER.test(call));
}

function canShare({ name, code }: TestFile): boolean {
  if (USES_ITS_PROCESS.test(code) || TOP_LEVEL_AWAIT.test(code) || WAITS.test(name)) return false;
  return IMPORTS_AVA.test(code) || DECLARES_SUITE.test(code);
}

/** Passes the file's `test` through `declareSerially`. No line moves, so the source map still holds. */
function makeSerial({ name, code }: TestFile): string {
  const prefix = name.replace('.test.js', '').replaceAll('/', ' › ');
  const declare = (test: string) => `const test = declareSerially(${test}, "${prefix}");`;
  const serial = code
    .replace(DECLARES_SUITE, (_, suite) => declare(suite))
    .replace(IMPORTS_AVA, () => `import ava from "ava"; ${declare('ava')}`);
  return `import { declareSerially } from "${new URL('serial.js', import.meta.url)}"; ${serial}`;
}
