"""Prints the commands, config keys and API that the package in the folder argv[1] declares. See surface.py.

It is a program of its own, so that it can import a release in place of this checkout.
"""

import dataclasses
import inspect
import sys
import typing

import click


def command(name, definition):
    yield name
    arguments = [one for one in definition.params if isinstance(one, click.Argument)]
    for one in definition.params:
        spellings = [f"argument-{arguments.index(one) + 1}"] if one in arguments else one.opts
        if one.required:
            yield f"{name}: requires {spellings[0]}"
        for spelling in spellings:
            subject = f"{name} {spelling}"
            yield f"{subject}: {'is a flag' if getattr(one, 'is_flag', False) else 'takes a value'}"
            yield from (f"{subject}: accepts {choice}" for choice in getattr(one.type, "choices", ()))
            if one.multiple or one.nargs < 0:
                yield f"{subject}: repeats"
    if isinstance(definition, click.Group):
        context = click.Context(definition)
        for inner in definition.list_commands(context):
            yield from command(f"{name} {inner}", definition.get_command(context, inner))


def setting(key, hint):
    origin, inner = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        yield key
        hints = typing.get_type_hints(hint)
        for field in dataclasses.fields(hint):
            yield from setting(f"{key}.{field.name}", hints[field.name])
            if field.default is field.default_factory is dataclasses.MISSING:
                yield f"{key}: requires {field.name}"
    elif origin is typing.Literal:
        yield from (f"{key}: accepts {choice}" for choice in inner)
    elif origin is tuple:
        yield from setting(f"{key}[]", inner[0])
    elif origin is dict:
        yield from setting(f"{key}.*", inner[1])
    else:
        yield from (f"{key}: takes {kind.__name__}" for kind in inner or [hint])
        if hint is float:
            yield f"{key}: takes int"


def function(name, value):
    yield name
    parameters = [one for one in inspect.signature(value).parameters.values() if one.name != "self"]
    for position, one in enumerate(parameters, 1):
        if one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            yield f"{name}: takes any {one.kind.description}"
            continue
        if one.kind != one.KEYWORD_ONLY:
            yield f"{name}: argument {position} is {one.name}"
        if one.kind != one.POSITIONAL_ONLY:
            yield f"{name}: takes the keyword {one.name}"
        if one.default is one.empty:
            yield f"{name}: requires {one.name}"
        else:
            yield f"{name}: {one.name} defaults to {one.default!r}"


def api(name, value, made_by_callers):
    if not inspect.isclass(value):
        yield from function(name, value) if callable(value) else [name]
        return
    yield name
    yield from (f"{name}: is a {base.__name__}" for base in value.__mro__[1:-1])
    if made_by_callers:
        yield from function(f"{name}()", value)
    fields = [field for base in value.__mro__ for field in inspect.get_annotations(base)]
    yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
    if hasattr(value, "_fields"):
        yield f"{name}: unpacks to {' '.join(value._fields)}"
    for member, inner in inspect.getmembers(value):
        ours = inspect.isfunction(inner) and inner.__module__.startswith("sandgate")
        if member in ("__enter__", "__exit__", "__iter__"):
            yield f"{name}.{member}"
        elif ours and not member.startswith("_"):
            yield from function(f"{name}.{member}()", inner)
        elif isinstance(inner, property | int) and not member.startswith("_"):
            yield f"{name}.{member}"


def main():
    sys.path.insert(0, sys.argv[1])
    import sandgate.api
    from sandgate.cli.main import sandgate as group
    from sandgate.config import Config

    print(*command("sandgate", group), *setting("config", Config), sep="\n")
    for name in sandgate.api.__all__:
        print(*api(f"api.{name}", getattr(sandgate.api, name), name == "Session"), sep="\n")


if __name__ == "__main__":
    main()
