"""A small container image made of this machine's own programs, so that no registry is needed."""

import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

NAME = "localhost/sandgate-test-2"
"""Change it with the content, since an image that is there is not built again."""
_PROGRAMS = """
bash sh python3 git tar cat chmod cp env grep head ln ls mkdir mkfifo mv rm seq sleep stat stty tee touch tr
yes
"""


def build(engine):
    """`engine` runs podman or docker with the tests' options."""
    if engine("images", "--quiet", NAME):
        return
    programs = [Path(shutil.which(name, path="/usr/bin")) for name in _PROGRAMS.split()]
    programs.append(Path("/usr/lib/git-core/git-remote-https"))
    asking = ["/usr/bin/python3", "-c", "import os; print(os.path.dirname(os.__file__))"]
    library = Path(subprocess.check_output(asking, text=True).strip())
    linked = subprocess.run(
        ["ldd", *programs, *library.glob("lib-dynload/*.so")], capture_output=True, text=True
    )
    files = {*programs, *map(Path, re.findall(r"(/\S+) \(0x", linked.stdout))}
    with tempfile.NamedTemporaryFile() as file:
        with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
            for path in sorted(files):
                archive.add(path, Path("usr", *path.parts[1 + (path.parts[1] == "usr") :]))
            archive.add(
                library, filter=lambda item: None if re.search("/(test|config-)", item.name) else item
            )
            for name in ("bin", "lib", "lib64", "tmp", "var/tmp", "root", "etc"):
                item = tarfile.TarInfo(name)
                item.type, item.mode = tarfile.DIRTYPE, 0o1777
                if name in ("bin", "lib", "lib64"):
                    item.type, item.linkname = tarfile.SYMTYPE, f"usr/{name}"
                archive.addfile(item)
        file.flush()
        engine("import", "--change=ENV PATH=/usr/bin", "--change=ENV HOME=/root", file.name, NAME)
