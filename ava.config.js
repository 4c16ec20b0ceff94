/** These take longest. Started last, they would run on alone while a processor idles. */
const SLOW =
  /\/(shared-\d|soak\/soak|receipts\/(log|commands)|registry-faults|containerd\/(agent|faults)|manifests\/source|kubelet\/server|node-plugins)\.test/;

export default {
  files: ['build/test/**/*.test.js', ...(process.env.SKIFF_TEST_VM ? [] : ['!build/test/vm'])],
  sortTestFiles: (a, b) => SLOW.test(b) - SLOW.test(a) || a.localeCompare(b),
  workerThreads: false,
  // Many unit tests mostly wait, while the others' servers keep the processors busy.
  concurrency: process.env.SKIFF_TEST_UNIT ? 7 : 3,
  timeout: '4m',
};
