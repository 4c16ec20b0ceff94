// busybox is static and old-fashioned. A real distribution's C library uses the newest calls that the kernel has.
import { chownSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import test from 'ava';
import { runCommand } from '../support/agent.js';
import { temporaryFolder } from '../support/folders.js';
import { archiveOf, imageOf, layerOf, layoutFiles } from '../support/images.js';

const debian = layerOf(readFileSync(join(process.env.SKIFF_TEST_VM ?? '', 'debian.tar')));
const image = imageOf([debian, [{ path: 'opt/only-here', content: '12345', mode: 0o640 }]]);
const archive = archiveOf(layoutFiles({ 'debian:1': image }));
const script = `perl -e 'print 6 * 7, " ", -s "/opt/only-here", "\\n"'
  ls -l /opt/only-here | cut -d' ' -f1,5
  stat -c '%a %s' /opt/only-here
  [ -r /opt/only-here ] && echo readable
  [ -r ${process.execPath} ] || echo "not the machine's"`;
const container = { name: 'c', image: 'debian:1', command: ['bash', '-ec', script] };
const pod = {
  apiVersion: 'v1',
  kind: 'Pod',
  metadata: { name: 'p' },
  spec: { restartPolicy: 'Never', containers: [container] },
};

for (const [isolation, uid] of Object.entries({ namespaces: 0, userns: 1000, proot: 1000 })) {
  test.serial(`${isolation}: Debian runs Perl, and its tools see a file that only the image has`, async (t) => {
    const root = temporaryFolder();
    chownSync(root, uid, uid);
    const agent = (input, ...args) =>
      runCommand(['--root-dir', root, ...args], { input, uid, gid: uid, env: { HOME: root } });
    t.like(await agent(archive, 'image', 'load'), { exitCode: 0 });
    const { stdout, stderr } = await agent(JSON.stringify(pod), 'play', '--isolation', isolation, '-');
    t.is(stdout, "42 5\n-rw-r----- 5\n640 5\nreadable\nnot the machine's", stderr);
  });
}
