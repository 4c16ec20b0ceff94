# Sourced by bash in the project's folder: installs what tests need, puts it on the PATH, and builds.
[[ -d node_modules ]] || npm ci
SKIFF_TEST_TOOLS=$(bash scripts/install-test-tools.sh)
export SKIFF_TEST_TOOLS PATH=$SKIFF_TEST_TOOLS/bin:$PATH:/usr/sbin:/sbin
sh scripts/build.sh --no-types
sh scripts/compile-tests.sh
