"""Checks a receipt against its schema, its seal and its streams."""

import hashlib
import hmac
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

import jsonschema

from sandgate.base import safefs
from sandgate.base.errors import SandgateError
from sandgate.base.folders import Folders
from sandgate.receipts import STREAMS, VERSION, seal

_LARGEST = 256 << 20


def schema() -> dict[str, Any]:
    return dict(json.loads(resources.files("sandgate.receipts").joinpath("receipt.schema.json").read_bytes()))


def verify(folders: Folders, path: Path, *, sealed: bool = True) -> dict[str, Any]:
    """The receipt's fields. Raises SandgateError with the first fault."""
    path = Path(os.path.abspath(path))
    real = path.parent.resolve() / path.name
    try:
        receipt = _parse(safefs.read(real, limit=_LARGEST))
        if sealed:
            _check_seal(folders, receipt, {path, real})
        for stream in STREAMS:
            with open(safefs.open_regular(f"{real}.{stream}"), "rb") as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()
                if receipt[stream] != {"bytes": file.tell(), "sha256": digest}:
                    raise SandgateError(f"{path.name}.{stream} is not the output that it records")
    except OSError as error:
        raise SandgateError(f"cannot read {error.filename}: {error.strerror}") from None
    return receipt


def _parse(data: bytes) -> dict[str, Any]:
    try:
        receipt = json.loads(data, object_pairs_hook=_without_repeats)
    except (ValueError, RecursionError) as error:
        raise SandgateError(f"it is not JSON: {error}") from None
    if isinstance(receipt, dict) and isinstance(receipt.get("version"), int) and receipt["version"] > VERSION:
        raise SandgateError("it is from a newer Sandgate. Upgrade to check it")
    try:
        jsonschema.validate(receipt, schema())
    except jsonschema.ValidationError as error:
        raise SandgateError(f"it is not a receipt: at {error.json_path}, {error.message[:200]}") from None
    return dict(receipt)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Another reader might take the first of two values, while the seal covers the last."""
    if len(fields := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return fields


def _check_seal(folders: Folders, receipt: dict[str, Any], paths: set[Path]) -> None:
    if not hmac.compare_digest(receipt["seal"], seal.of(folders, receipt)):
        raise SandgateError(
            "its seal is not yours: it was changed, forged, or written by another user or machine. "
            "--no-seal checks the rest"
        )
    if any(seal.claimant(folders, path) not in (None, receipt["id"]) for path in paths):
        raise SandgateError("it is from another run than the last one that was to write this path")
