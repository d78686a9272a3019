#!/bin/sh
# Sets up Sandgate for this user, then proves it on a scratch project. Run it again to upgrade.
# This part only finds a Python; private_environment.py does the rest.
set -eu
here=$(dirname -- "$(readlink -f -- "$0")")

if [ "$(id -u)" = 0 ] && [ "${SUDO_UID:-0}" != 0 ]; then
    if [ ! -O "${HOME:-/}" ]; then
        echo "sandgate: this would leave root's files in $HOME. Run it without sudo: it asks when it needs root" >&2
        exit 1
    fi
    echo "sandgate: installing for root alone. For your own agents, run this without sudo" >&2
fi

# The system's comes first: a project's or a version manager's may be gone tomorrow.
if [ -n "${PYTHON:-}" ]; then
    candidates=$PYTHON
else
    candidates=$(printf '%s\n' /usr/bin/python3 python3 python3.15 python3.14 python3.13 python3.12 python3.11 python)
fi
first() {
    printf '%s\n' "$candidates" | while IFS= read -r python; do
        if "$python" -I -c "import ctypes, sqlite3, ssl, sys; assert sys.version_info >= (3, 11); $1" </dev/null >/dev/null 2>&1; then
            printf '%s\n' "$python"
            break
        fi
    done
}
python=$(first 'import ensurepip')
[ -n "$python" ] || python=$(first pass)
if [ -z "$python" ]; then
    echo "sandgate: found no Python 3.11 or later${PYTHON:+ at $PYTHON} with the ctypes, sqlite3 and ssl modules." \
        "Install one, or name it in PYTHON" >&2
    exit 1
fi

load='import sys; sys.path.insert(0, sys.argv.pop(1)); import sandgate; del sys.path[0]'
if [ ! -d "$here/../sandgate/installer" ]; then
    echo "sandgate: this copy has lost its symbolic links. Get it with git clone" >&2
    exit 1
fi
exec "$python" -I -B -X utf8 -c "$load; from sandgate.installer.private_environment import main; main()" \
    "$(dirname -- "$here")" "$@"
