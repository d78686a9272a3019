"""`[routing]`: which commands run where."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from sandgate.config.schema import ordered, setting
from sandgate.shell import wrappers
from sandgate.shell.scan import Call, TooIntricate, scan


@dataclass(frozen=True)
class Rule:
    """One `[[routing.rules]]` table. Where several match, `deny` wins, then `ask`, `sandbox` and `host`."""

    prefix: str
    """The first words of a command, such as `terraform destroy`."""
    verdict: Literal["host", "sandbox", "ask", "deny"]
    """What happens to it. After a yes, `ask` runs it on the host."""
    reason: str = ""
    """Shown with the verdict."""
    match: tuple[str, ...] = ()
    """Commands that the rule must match, checked when the file is loaded."""
    not_match: tuple[str, ...] = ()
    """Commands that it must not match."""

    def __post_init__(self) -> None:
        if not self.prefix.isprintable():  # A pasted no-break space would make a rule that never matches.
            raise ValueError(f"the prefix {self.prefix!r} holds an invisible character")
        try:
            calls = scan(self.prefix)
            plain = len(calls) == 1 and not (calls[0].assignments or calls[0].files)
            if not plain or not self.words or any("*" in word for word in self.words):
                raise ValueError(
                    "prefix must be one command's first words, with no *, assignment or redirection, "
                    f"not {self.prefix!r}"
                )
            for example in self.match + self.not_match:
                matches = any(map(self.covers, wrappers.layers(example)))
                if matches != (example in self.match) or (matches and example in self.not_match):
                    outcome = "matches its not_match" if matches else "does not match its"
                    raise ValueError(f"the prefix {self.prefix!r} {outcome} example {example!r}")
        except TooIntricate:
            raise ValueError("the prefix or an example is nested too deeply") from None

    @cached_property
    def words(self) -> list[str]:
        return scan(self.prefix)[0].words

    @cached_property
    def program(self) -> str:
        return Call(self.words).program

    def covers(self, call: Call) -> bool:
        """A `host` rule matches word for word. The others also see past a folder and leading options."""
        if call.words[: len(self.words)] == self.words:
            return True
        if self.verdict == "host" or call.program != self.program:
            return False
        rest = self.words[1:]
        starts = (1, *wrappers.subcommand_starts(call.words))
        return any(call.words[start : start + len(rest)] == rest for start in starts)


def _adds_only_restrictions(old: tuple[Rule, ...], new: tuple[Rule, ...]) -> bool:
    # An `ask` rule loosens too: it offers the host to a command that would have been sandboxed.
    return all(rule.verdict in ("deny", "sandbox") for rule in new[len(old) :])


def _starts_a_list(old: tuple[str, ...], new: tuple[str, ...]) -> bool:
    return not old


@dataclass(frozen=True)
class Routing:
    enabled: bool = field(default=True, metadata=setting(tightens=ordered(False, True)))
    """Whether the hook routes commands at all. `sandgate on` and `sandgate off` set it."""
    sandbox_everything: bool = field(default=False, metadata=setting(tightens=ordered(False, True)))
    """Sandbox the commands of the host table, too. Whatever needs your login then always asks."""
    prompt_sandboxed: bool = field(default=False, metadata=setting(tightens=ordered(False, True)))
    """Keep the agent's own permission prompt for sandboxed commands."""
    guard_files: bool = field(default=True, metadata=setting(tightens=ordered(False, True)))
    """Judge the agent's own read, search and write tools too."""
    rules: tuple[Rule, ...] = field(default=(), metadata=setting(tightens=_adds_only_restrictions))
    """Your own verdicts, by command prefix. An untrusted project can add `deny` and `sandbox` rules."""
    only: tuple[str, ...] = field(default=(), metadata=setting(tightens=_starts_a_list))
    """If not empty, the only programs that may appear in a command. An untrusted project cannot add to it."""
    only_run_code: bool = field(default=False, metadata=setting(tightens=ordered(True, False)))
    """Let the interpreters and shells in an allowlist run code."""

    def __post_init__(self) -> None:
        for name in self.only:
            if name.split() != [name] or "/" in name or "," in name:
                raise ValueError(
                    f'routing.only takes bare program names, such as ["ls", "cat"], not {name!r}'
                )
