export default {
  files: ['build/test/**/*.test.js', ...(process.env.SKIFF_TEST_VM ? [] : ['!build/test/vm'])],
  nodeArguments: ['--enable-source-maps'],
  workerThreads: false,
  concurrency: 3,
  timeout: '4m',
};
