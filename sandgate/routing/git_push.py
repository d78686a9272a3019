"""Works out which refs a `git push` is going to change, so that its prompt can name them.

Safety does not rest on this: the gateway lets through only what was named. What cannot be known before the
command runs is named as a pattern, such as any branch.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sandgate.git import refs
from sandgate.git.refs import HEADS, TAGS, RefRule
from sandgate.git.remotes import GitSettings
from sandgate.shell.scan import SUBSTITUTION

_VALUED = ("--repo", "--push-option", "--receive-pack", "--exec", "--recurse-submodules")
_EXPANDED = re.compile(rf"{re.escape(SUBSTITUTION)}|\$\{{[^}}]*\}}|\$\w+|\{{[^}}]*\}}|\$")
_MOST_REFSPECS = 200


@dataclass
class Checkout:
    """A repository as the push will find it."""

    settings: GitSettings
    common_dir: Path | None = None
    branch: str | None = None
    """None if it is not known."""
    made: set[str] = field(default_factory=set)
    """The refs that earlier parts of the command make."""

    def has(self, ref: str) -> bool:
        return ref in self.made or bool(self.common_dir and refs.exists(self.common_dir, ref))

    def follow(self, words: Sequence[str]) -> None:
        """Take in a git command that runs before the push, from its subcommand on."""
        verb, *rest = words or [""]
        names = [word for word in rest if not word.startswith("-") or word == "-"]
        if verb == "tag" and names:
            self.made.update(TAGS + name for name in names)
        elif verb == "branch" and names and {"-m", "-M", "--move"}.intersection(rest):
            self._enter(names[-1] if len(names) == 1 or names[0] == self.branch else self.branch)
        elif verb in ("checkout", "switch") and "--" not in rest and names:
            new = [rest[at + 1] for at, word in enumerate(rest[:-1]) if re.fullmatch(r"-[qf]?[bBcC]", word)]
            tracked = (f"refs/remotes/{remote}/{names[0]}" for remote in self.settings.remotes())
            if new or (len(names) == 1 and any(map(self.has, (HEADS + names[0], *tracked)))):
                self._enter((new or names)[0])
            elif verb == "switch" or (len(names) == 1 and not self._is_file(names[0])):
                self.branch = None

    def _enter(self, branch: str | None) -> None:
        self.branch = branch if branch and not is_unknown(branch) and refs.is_valid(HEADS + branch) else None
        self.made.add(f"{HEADS}{branch}")

    def _is_file(self, name: str) -> bool:
        return bool(self.common_dir and (self.common_dir.parent / name).exists())

    def default_remote(self, *, push: bool) -> str:
        own, get = f"branch.{self.branch}.", self.settings.get
        named = (push and (get(own + "pushremote") or get("remote.pushdefault"))) or get(own + "remote")
        remotes = self.settings.remotes()
        return named or (remotes[0] if len(remotes) == 1 and not self.settings.changed else "origin")


@dataclass(frozen=True)
class PlannedPush:
    remote: str
    """A remote's name or a URL, as written."""
    rules: tuple[RefRule, ...]
    options: tuple[str, ...] = ()


def is_unknown(word: str) -> bool:
    return _EXPANDED.search(word) is not None


def plan(arguments: Sequence[str], checkout: Checkout) -> PlannedPush:
    """`arguments` follow `push`."""
    flags, operands = _split(arguments)
    settings = checkout.settings
    remote = operands[0] if operands else flags.get("--repo", [checkout.default_remote(push=True)])[-1]
    specs = operands[1:_MOST_REFSPECS]
    while "tag" in specs[:-1]:
        at = specs.index("tag")
        specs[at : at + 2] = [TAGS + specs[at + 1]]
    if "--mirror" in flags or settings.is_on(f"remote.{remote}.mirror"):
        specs, flags["--prune"] = ["+refs/*"], []
    specs += [HEADS + "*"] * bool({"--all", "--branches"} & flags.keys()) + [TAGS + "*"] * ("--tags" in flags)
    specs = specs or settings.all(f"remote.{remote}.push") or _default(checkout)
    forced = any(flag in flags for flag in ("--force", "--force-with-lease"))
    rules = [
        rule
        for spec in specs
        for rule in _rules(f":{spec}" if "--delete" in flags else spec, checkout, forced, "--prune" in flags)
    ]
    if "--follow-tags" in flags or (settings.is_on("push.followtags") and "--no-follow-tags" not in flags):
        rules.append(RefRule("push", TAGS + "*"))
    options = flags.get("--push-option") or settings.all("push.pushoption")
    return PlannedPush(remote, () if "--dry-run" in flags else tuple(dict.fromkeys(rules)), tuple(options))


def describe(rules: Sequence[RefRule]) -> str:
    """Such as `push main and force-push any branch`."""
    parts = []
    for action, verb in (("delete", "DELETE"), ("force", "FORCE-push"), ("push", "push")):
        patterns = [rule.pattern for rule in rules if rule.action == action]
        if names := [_name(one, patterns) for one in patterns]:
            parts.append(f"{verb} {', '.join(dict.fromkeys(names))}")
    return " and ".join(parts)


def _name(pattern: str, others: Sequence[str]) -> str:
    for prefix, kind in ((HEADS, "branch"), (TAGS, "tag")):
        if pattern.startswith(prefix):
            name = pattern.removeprefix(prefix)
            kinds = "branch or tag" if HEADS + name in others and TAGS + name in others else kind
            return f"any {kinds}" if name == "*" else f"{'every' if '*' in name else 'the'} {kinds} {name}"
    return "every ref" if pattern == "refs/*" else pattern


def _split(arguments: Sequence[str]) -> tuple[dict[str, list[str]], list[str]]:
    """The options by their long names, each with its values, and the operands."""
    short = {"f": "--force", "d": "--delete", "n": "--dry-run"}
    flags: dict[str, list[str]] = {}
    operands: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--":
            operands += words
        elif word.startswith("--"):
            name, given, value = word.partition("=")
            flags.setdefault(name, []).append(next(words, "") if name in _VALUED and not given else value)
            flags.pop(f"--{name[5:]}" if name.startswith("--no-") else "", None)
        elif word.startswith("-") and word != "-":
            letters, option, value = word[1:].partition("o")
            flags |= {short[letter]: [] for letter in letters if letter in short}
            if option:
                flags.setdefault("--push-option", []).append(value or next(words, ""))
        else:
            operands.append(word)
    return flags, operands


def _default(checkout: Checkout) -> list[str]:
    mode = checkout.settings.get("push.default")
    if mode in ("upstream", "tracking"):
        return [f"HEAD:{checkout.settings.get(f'branch.{checkout.branch}.merge', HEADS + '*')}"]
    return [":" if mode == "matching" else "HEAD"]


def _rules(spec: str, checkout: Checkout, forced: bool, prunes: bool) -> Iterator[RefRule]:
    forced, spec = forced or spec.startswith("+"), spec.removeprefix("+")
    source, paired, name = _EXPANDED.sub("*", HEADS + "*" if spec == ":" else spec).rpartition(":")
    deletes, source = bool(paired) and not source, source if paired else name
    if name in ("HEAD", "@") and not paired:
        name = HEADS + (checkout.branch or "*")
    elif not paired and checkout.settings.get("push.default") in ("upstream", "tracking"):
        name = checkout.settings.get(f"branch.{name}.merge", name)
    for pattern in _full_names(name, source, checkout):
        if refs.is_valid(pattern.replace("*", "x")):
            yield RefRule("delete" if deletes else "force" if forced else "push", pattern)
            if prunes and "*" in pattern:
                yield RefRule("delete", pattern)


def _full_names(name: str, source: str, checkout: Checkout) -> list[str]:
    if name.startswith("refs/"):
        return [name]
    if name.startswith(("heads/", "tags/")) and checkout.has(f"refs/{name}"):
        return [f"refs/{name}"]
    if source in ("HEAD", "@") or source.startswith(HEADS) or checkout.has(HEADS + (source or name)):
        return [HEADS + name]
    if source.startswith(TAGS) or checkout.has(TAGS + (source or name)):
        return [TAGS + name]
    tracked = any(checkout.has(f"refs/remotes/{remote}/{name}") for remote in checkout.settings.remotes())
    return [HEADS + name] if tracked else [HEADS + name, TAGS + name]
