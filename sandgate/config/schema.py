"""Lays a TOML table over a settings dataclass, checking every key and value.

A field is a bool, int, float, str, Literal, dataclass, `tuple[X, ...]` or `dict[str, X]`. Later files
replace single values and add to lists. A dataclass may raise ValueError from `__post_init__`.
"""

import dataclasses
import difflib
import math
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

T = TypeVar("T")
Tightens = Callable[[Any, Any], bool]
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a string in quotes"}


class Loosens(ValueError):
    """A file that may only tighten tried something else."""


def setting(
    *, tightens: Tightens | None = None, at_least: float | None = None, at_most: float | None = None
) -> dict[str, Any]:
    """A field's metadata. Without `tightens(old, new)`, an untrusted project cannot change the field."""
    return {"tightens": tightens, "at_least": at_least, "at_most": at_most}


def always(old: object, new: object) -> bool:
    return True


def ordered(*loosest_first: object) -> Tightens:
    return lambda old, new: loosest_first.index(new) >= loosest_first.index(old)


def smaller(old: float, new: float) -> bool:
    """For caps, where 0 means none."""
    return new != 0 and (old == 0 or new <= old)


class _UnknownKey(ValueError):
    def __init__(self, prefix: str, key: str, nearest: str) -> None:
        super().__init__(f"unknown key {prefix + key!r}; the nearest valid key is {nearest!r}")
        self.prefix, self.key = prefix, key


def overlay(base: T, table: Mapping[str, object], *, trusted: bool = True) -> T:
    """A copy of `base` with `table` laid over it. Raises ValueError, naming the key."""
    try:
        return _overlay(base, table, trusted, "")
    except _UnknownKey as error:
        # A line added at the end of a file lands in whichever section comes last.
        if error.prefix and (elsewhere := _keys(type(base)).get(error.key)):
            raise _UnknownKey(error.prefix, error.key, elsewhere) from None
        raise


def _overlay(base: T, table: Mapping[str, object], trusted: bool, prefix: str) -> T:
    kind: Any = type(base)
    changes = {}
    for key, raw in table.items():
        field, hint = _field(kind, key, prefix)
        old = getattr(base, key)
        if dataclasses.is_dataclass(old):
            new = _overlay(old, _table(raw, prefix + key), trusted, f"{prefix}{key}.")
        else:
            new = _bounded(field, _convert(hint, raw, prefix + key), prefix + key)
            if isinstance(new, tuple):
                new = old + tuple(item for item in new if item not in old)
            elif isinstance(new, dict):
                new = old | new
            tightens = field.metadata.get("tightens")
            if not (trusted or new == old or (tightens and tightens(old, new))):
                raise Loosens(prefix + key)
        changes[key] = new
    return typing.cast(T, dataclasses.replace(typing.cast(Any, base), **changes))


def _field(kind: Any, key: str, prefix: str) -> tuple[dataclasses.Field[Any], Any]:
    fields = {field.name: field for field in dataclasses.fields(kind)}
    hints = typing.get_type_hints(kind)
    if key in fields:
        return fields[key], hints[key]
    known = _keys(kind)
    nearest = difflib.get_close_matches(key.lower(), list(known), 1, 0)[0]
    raise _UnknownKey(prefix, key, prefix + known[nearest])


def _keys(kind: Any) -> dict[str, str]:
    """The full name of each key of `kind` and of its sections, by its last part."""
    known = {field.name: field.name for field in dataclasses.fields(kind)}
    for section, hint in typing.get_type_hints(kind).items():
        if dataclasses.is_dataclass(hint):
            for inner in dataclasses.fields(hint):
                known.setdefault(inner.name, f"{section}.{inner.name}")
    return known


def _table(raw: object, key: str) -> dict[str, object]:
    if not isinstance(raw, dict):
        raise ValueError(f"{key} must be a table, such as [{key}], not {raw!r}")
    return raw


def _bounded(field: dataclasses.Field[Any], value: Any, key: str) -> Any:
    low, high = field.metadata.get("at_least"), field.metadata.get("at_most")
    if low is not None and value < low:
        raise ValueError(f"{key} must be at least {low}, not {value}")
    if high is not None and value > high:
        raise ValueError(f"{key} must be at most {high}, not {value}")
    return value


def _convert(hint: Any, raw: object, key: str) -> Any:
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if origin is Literal:
        if raw not in inner:
            raise ValueError(f"{key} must be one of {', '.join(map(repr, inner))}, not {raw!r}")
        return raw
    if origin is tuple:
        if isinstance(raw, dict) and dataclasses.is_dataclass(inner[0]):
            raise ValueError(f"{key} is a list, so each entry starts with [[{key}]], in double brackets")
        if not isinstance(raw, list):
            raise ValueError(f"{key} must be a list in square brackets, not {raw!r}")
        return tuple(_convert(inner[0], item, f"{key}[{index}]") for index, item in enumerate(raw))
    if origin is dict:
        return {name: _convert(inner[1], item, f"{key}.{name}") for name, item in _table(raw, key).items()}
    if hint not in _KINDS:
        return _build(hint, _table(raw, key), key)
    if hint is float and isinstance(raw, int | float) and not isinstance(raw, bool) and math.isfinite(raw):
        return float(raw)
    if type(raw) is not hint or hint is float:
        raise ValueError(f"{key} must be {_KINDS[hint]}, not {raw!r}")
    return raw


def _build(kind: Any, table: dict[str, object], key: str) -> Any:
    values = {}
    for name, raw in table.items():
        field, hint = _field(kind, name, f"{key}.")
        values[name] = _bounded(field, _convert(hint, raw, f"{key}.{name}"), f"{key}.{name}")
    for field in dataclasses.fields(kind):
        if field.name not in values and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"{key} needs the key {field.name!r}")
    try:
        return kind(**values)
    except ValueError as error:
        raise ValueError(f"{key}: {error}") from None
