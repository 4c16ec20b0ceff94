# Sourced by bash in the project's folder: installs what tests need, puts it on the PATH, and builds.
if [[ -n ${SKIFF_TEST_UNIT:-} ]]; then
  [[ -x node_modules/.bin/ava ]] || { echo 'the unit tests install nothing; run "npm ci" first' >&2; exit 1; }
else
  [[ -d node_modules ]] || npm ci
  SKIFF_TEST_TOOLS=$(bash scripts/install-test-tools.sh)
  export SKIFF_TEST_TOOLS PATH=$SKIFF_TEST_TOOLS/bin:$PATH
fi
export PATH=${SKIFF_TEST_PATH:+$SKIFF_TEST_PATH:}$PATH:/usr/sbin:/sbin
# Tests trust only their own authorities, and Node.js 20 would read these at each start.
unset NODE_EXTRA_CA_CERTS
sh scripts/compile-tests.sh &
sh scripts/build.sh --no-types
wait $!
