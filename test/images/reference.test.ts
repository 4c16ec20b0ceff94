import test from 'ava';
import fc from 'fast-check';
import {
  applyDefaultRegistry,
  InvalidReference,
  parseReference,
  tryParseReference,
} from '../../src/images/reference.js';
import { describeMissing, findSimilarNames } from '../../src/images/similar.js';

const digest = `sha256:${'a'.repeat(64)}`;

test('every spelling of a name gives the same full name', (t) => {
  for (const [text, full] of Object.entries({
    app: 'docker.io/library/app:latest',
    'team/app:v1': 'docker.io/team/app:v1',
    'docker.io/app:1': 'docker.io/library/app:1',
    'index.docker.io/library/app:1': 'docker.io/library/app:1',
    'localhost/app': 'localhost/app:latest',
    'localhost:5000': 'docker.io/library/localhost:5000',
    'Harbor:8443/a/b__c/d--e:V_1.0': 'harbor:8443/a/b__c/d--e:V_1.0',
    '[::1]:5000/app': '[::1]:5000/app:latest',
    [`reg.example/app:1@${digest}`]: `reg.example/app@${digest}`,
  })) {
    t.is(parseReference(text).full, full);
  }
});

test('a bad name is refused with its cause', (t) => {
  for (const [text, message] of Object.entries({
    '': /write it as/,
    'reg.example/Team/app': /must be lowercase/,
    'https://reg.example/app': /leave out the http/,
    'app:1\n': /white space/,
    'app:': /a tag is/,
    'app@sha256:abc': /a digest is/,
    'reg.example/../app': /a repository is/,
    'user:pass@reg.example/app': /a digest is/,
    '-reg.example/app': /not a host/,
    [`${'a'.repeat(1e6)}!`]: /longer than 255/,
  })) {
    t.throws(() => parseReference(text), { instanceOf: InvalidReference, message });
  }
});

test('any text is refused or has a full name that is stable and safe in a URL', (t) => {
  const unit = fc.constantFrom(
    ...'a b 0 Z . .. / : - _ @ localhost docker.io library [::1] % ? #'.split(' '),
    `@${digest}`,
  );
  let accepted = 0;
  const property = fc.property(fc.string({ unit, maxLength: 7 }), (text) => {
    const reference = tryParseReference(text);
    if (!reference) return true;
    accepted++;
    const { full, repository } = reference;
    return parseReference(full).full === full && new URL(`http://host/${repository}`).pathname === `/${repository}`;
  });
  fc.assert(property, { seed: 1, numRuns: 20_000 });
  t.true(accepted > 1000);
});

test("a default registry rewrites names as Kuscia's manual says", (t) => {
  for (const [endpoint, text, rewritten] of [
    [undefined, 'team/app:v1', 'team/app:v1'],
    ['reg.example', 'team/app:v1', 'reg.example/app:v1'],
    ['reg.example/sf/', 'app:v1', 'reg.example/sf/app:v1'],
    ['https://reg.example/sf', 'other.example/app:v1', 'reg.example/sf/app:v1'],
    ['reg.example/sf', 'other.example/team/app:v1', 'other.example/team/app:v1'],
    ['reg.example/sf', digest, digest],
  ]) {
    t.is(applyDefaultRegistry(text, endpoint), rewritten);
  }
});

test('a miss names what was looked for, and the local names that are like it', (t) => {
  const images = [{ tags: ['docker.io/team/app:v2', 'docker.io/team/app:v1'] }, { tags: ['docker.io/team/engine:v1'] }];
  t.is(
    describeMissing('reg.example/sf/app:v1', images),
    'the image reg.example/sf/app:v1 is not on this node; it has docker.io/team/app:v1, docker.io/team/app:v2',
  );
  t.deepEqual(findSimilarNames('team/enigne:v1', images), ['docker.io/team/engine:v1']);
  t.deepEqual(findSimilarNames('team/web:v1', images), []);
});
