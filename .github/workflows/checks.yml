name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  checks:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, python: "3.11" } # The oldest Python and bubblewrap.
          - { os: ubuntu-24.04, python: "3.x" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade test installs the first release.
      - uses: actions/setup-python@v6
        id: python
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Allow user namespaces
        # The tests make some of their own, which a profile for bubblewrap alone would not cover.
        run: sudo sysctl --ignore -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check
        # As root, which repeats the sandbox tests as an ordinary user. Ending this pid namespace ends
        # every daemon and sandbox that a failed test left behind.
        env:
          PYTHON: ${{ steps.python.outputs.python-path }}
        run: |
          sudo env PATH="$PATH" PYTHON="$PYTHON" \
            unshare --pid --fork --kill-child --mount-proc .ci/run
      - name: Show the daemons' logs
        if: failure()
        run: sudo find /tmp/pytest-of-* -name daemon.log -size +0 -exec tail -v -n 40 {} +
      - name: Clean up
        if: always()
        run: sudo rm -rf /tmp/pytest-of-* .venv .test-tools
