"""Proves that a parsed command only reads, following every folder and variable that it could be using."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from sandgate.routing import tools
from sandgate.routing.files import Files
from sandgate.routing.model import Unproven
from sandgate.routing.values import (
    ANY_TEXT,
    HARMLESS_SETTING,
    PIPE,
    TOKEN,
    Expander,
    Expected,
    Match,
    ShellState,
    is_own_variable,
)
from sandgate.shell.nodes import Member, Piece, Redirect, Script, pipelines

States = frozenset[ShellState]
_NUMBER_RANGE = re.compile(r"\d*-\d*")  # zsh reads `<1-5>` as a pattern.


class ShellStates(NamedTuple):
    """The states in which the shell may be after a command has succeeded, and after it has failed."""

    passed: States
    failed: States

    @property
    def either(self) -> States:
        return self.passed | self.failed


def follow(script: Script, states: States, run: Callable[[Script, States], ShellStates]) -> ShellStates:
    """Give `run` each pipeline of `script`, with the states in which it may start."""
    outcome, operator, nothing = ShellStates(states, states), "", States()
    for pipeline in pipelines(script):
        if operator == "&&":
            starts, skipped = outcome.passed, ShellStates(nothing, outcome.failed)
        elif operator == "||":
            starts, skipped = outcome.failed, ShellStates(outcome.passed, nothing)
        else:
            # A list that ends in `&` ran in a subshell, which took its folder and variables with it.
            states = states if operator == "&" else outcome.either
            starts, skipped = states, ShellStates(nothing, nothing)
        # Even a command that should be unreachable is judged.
        passed, failed = run(pipeline, starts or outcome.either)
        if len(pipeline) > 1 or pipeline[0].negated:
            passed = failed = passed | failed | starts
        outcome = ShellStates(passed | skipped.passed, failed | skipped.failed) if starts else skipped
        operator = pipeline[-1].operator
    return outcome


class Prover:
    def __init__(self, files: Files) -> None:
        self.files = files
        self.expander = Expander(files, self._substitute)
        self._output = ANY_TEXT
        """What is known of the output of the last simple command."""

    def member(self, member: Member, states: States, *, piped: bool = False) -> ShellStates:
        """Raises Unproven."""
        if member.operator == "&":
            raise Unproven("it runs in the background")
        was_fed = self.files.fed
        inputs = (redirect for redirect in member.redirects if "<" in redirect.operator)
        self.files.fed |= piped or any((r.operator, r.word.source) != ("<", "/dev/null") for r in inputs)
        try:
            return self._member(member, states, piped)
        finally:
            self.files.fed = was_fed

    def _member(self, member: Member, states: States, piped: bool) -> ShellStates:
        passed, failed = States(), States()
        for state in states:
            self.files.spend(4)
            state.require_known_folder()
            for redirect in member.redirects:
                self.redirect(redirect, state)
            if member.kind == "simple":
                outcome = self._simple(member, state, piped and not member.redirects)
            else:
                outcome = self._compound(member, state)
            passed, failed = passed | outcome.passed, failed | outcome.failed
        # A redirection that fails stops the command from running at all.
        return ShellStates(passed, failed | states if member.redirects else failed)

    def _script(self, script: Script, states: States) -> ShellStates:
        return follow(script, states, self._pipeline)

    def _pipeline(self, pipeline: Script, states: States) -> ShellStates:
        # Only the last member can change the shell's state: zsh runs it in the shell itself.
        return [self.member(member, states, piped=at > 0) for at, member in enumerate(pipeline)][-1]

    def _compound(self, member: Member, state: ShellState) -> ShellStates:
        states = start = States({state})
        if member.kind == "for":
            name = self._variable(member.words[0].source)
            values = [value for word in member.words[1:] for value in self.expander.fields(word, state)]
            if any(isinstance(value, Expected) for value in values):
                raise Unproven("its loop runs over a command's output")
            for value in values or [""]:
                entered = States(each.assign(name, str(value)) for each in start)
                if self._script(member.bodies[0], entered).either != entered:
                    raise Unproven("its loop changes the folder or a variable")
            states = States(state.assign(name, str(value)) for value in values[-1:])
            if not values or any(isinstance(value, Match) for value in values):
                states = States({state.assign(name, ANY_TEXT)})
        elif member.kind in ("group", "subshell", "if"):
            for body in member.bodies:
                states |= self._script(body, states).either
        else:
            raise Unproven("it uses shell syntax that is not examined")
        self._output = ANY_TEXT
        return ShellStates(start, start) if member.kind == "subshell" else ShellStates(states, states)

    def _simple(self, member: Member, state: ShellState, has_input: bool) -> ShellStates:
        if not member.words:
            return self._assign(member, state)
        if member.words[0].literal is None:
            raise Unproven("its program is not named plainly")
        for name, word in member.assignments:
            if not HARMLESS_SETTING.fullmatch(f"{name}={word.literal}") or word.literal is None:
                raise Unproven(f"${name} may change what it does")
        words = [value for word in member.words for value in self.expander.fields(word, state)]
        if words[0] == "cd":
            self._output = ANY_TEXT
            stays = {state} if isinstance(words[-1], Expected) else set()
            return ShellStates(States({self._enter(words[1:], state), *stays}), States(stays))
        if words[0] == "[[" and any(word.has_glob for word in member.words[1:-1]):
            raise Unproven("it is not a plain comparison or file test")
        self._output = tools.prove(self.files, words, state.cwd, has_input=has_input)
        return ShellStates(States({state}), States({state}))

    def _assign(self, member: Member, state: ShellState) -> ShellStates:
        if member.redirects:
            raise Unproven("zsh runs a pager for a redirection with no command")
        for name, word in member.assignments:
            state = state.assign(self._variable(name), self.expander.whole(word, state))
        self._output = ANY_TEXT
        return ShellStates(States({state}), States({state}))

    def _variable(self, name: str) -> str:
        if not is_own_variable(name, self.files.context.env):
            raise Unproven(f"${name} may change what later commands do")
        return name

    def names_folder(self, target: str) -> bool:
        """Whether `cd` takes it for a path: not for an option or an earlier folder, nor to search for."""
        searched = self.files.context.env.get("CDPATH") and not target.startswith(("/", "./", "../"))
        return target[:1] not in "-+" and not searched

    def _enter(self, arguments: list[str], state: ShellState) -> ShellState:
        target = arguments[0] if len(arguments) == 1 else "-"
        if not self.names_folder(target) or isinstance(target, Match):
            raise Unproven("the folder that it enters is not known beforehand")
        real = self.files.look(target, state.cwd)
        logical = os.path.normpath(os.path.join(state.cwd, target))
        enterable = os.path.isdir(os.path.join(state.cwd, target)) and os.access(real, os.X_OK)
        if not enterable or self.files.resolve(logical, "/")[0] != real:
            raise Unproven(f"{target} is not plainly a folder that it can enter")
        return state._replace(cwd=logical)

    def redirect(self, redirect: Redirect, state: ShellState) -> None:
        operator, word = redirect.operator, redirect.word
        if operator.startswith("<<"):
            self.expander.whole(word, state)
        elif operator == "<" and not _NUMBER_RANGE.fullmatch(word.source):
            for path in self.expander.fields(word, state):
                if path != PIPE:  # A tool can search a folder that it is given as /dev/stdin.
                    self.files.read("./-" if path == "-" else path, state.cwd, below=True, follows_links=True)
        elif operator in (">&", "<&") and word.source in ("0", "1", "2", "-"):
            pass
        elif word.literal != "/dev/null":
            raise Unproven(f"it redirects to {word.source}")

    def _substitute(self, piece: Piece, state: ShellState) -> str:
        script = piece.script or []
        self._output = ANY_TEXT
        self._script(script, States({state}))
        if piece.kind == "process":
            if piece.text.startswith(">"):
                raise Unproven("it writes to another command")
            return PIPE
        last = script[-1] if script else None
        # An input that cannot be opened leaves the output empty, which only a token allows for.
        only_output = last is not None and all(
            (r.descriptor, r.operator, r.word.source) == ("2", ">", "/dev/null")
            or (r.operator == "<" and self._output == TOKEN)
            for r in last.redirects
        )
        return self._output if only_output and len(list(pipelines(script))) == 1 else ANY_TEXT
