"""What tells a receipt of Sandgate's from a command's imitation. It is kept where no sandbox can see it."""

import contextlib
import hashlib
import hmac
import json
import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sandgate.base import safefs
from sandgate.base.folders import Folders

_KEY = "seal-1.key"
_CLAIM_SECONDS = 90 * 24 * 3600


def of(folders: Folders, receipt: Mapping[str, Any]) -> str:
    """The seal over all other fields, made with this user's key."""
    with _store(folders) as store, store.locked():
        if (key := store.read(_KEY)) is None:
            store.write(_KEY, key := os.urandom(32))
    content = json.dumps({name: value for name, value in receipt.items() if name != "seal"}, sort_keys=True)
    return hmac.new(key, content.encode(), "sha256").hexdigest()


def claim(folders: Folders, path: Path, run: str) -> None:
    """Note which run `path` is for, so that its command cannot put an older, true receipt there."""
    with _store(folders) as store:
        store.write(name := _claim_name(path), run.encode())
        # Each claim clears out the old ones among its 1/256 of the names.
        for other in store.names():
            with contextlib.suppress(OSError):
                if (
                    other[:8] == name[:8]
                    and time.time() - (store.path / other).lstat().st_mtime > _CLAIM_SECONDS
                ):
                    store.remove(other)


def claimant(folders: Folders, path: Path) -> str | None:
    with _store(folders) as store:
        run = store.read(_claim_name(path))
    return None if run is None else run.decode()


def _store(folders: Folders) -> safefs.PrivateFolder:
    return safefs.PrivateFolder(folders.state / "receipts")


def _claim_name(path: Path) -> str:
    return "claim-" + hashlib.sha256(os.fsencode(path)).hexdigest()
