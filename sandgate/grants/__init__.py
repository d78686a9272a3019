"""Grants: the things that a sandbox may do beyond the default.

`store` keeps those that last for a session, a project or always, and they reach a sandbox as `Policy.grants`.
`calls` keeps those of one command, which reach it as `Command.grants`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Kind = Literal["host", "read", "write", "env", "secret", "fetch", "push", "forge", "publish"]
LOGINS: tuple[Kind, ...] = ("fetch", "push", "forge", "publish")
"""Those that `sandgate with` gives."""
ANY = "*"


@dataclass(frozen=True)
class Grant:
    kind: Kind
    name: str = ANY
    """A host, a path, a variable, a repository, a glob of branches or a ref, or a kind of write."""
    to: tuple[str, ...] = ()
    """Where it holds: a secret's hosts, or the remotes of a push. Empty for the usual ones."""
    also: tuple[str, ...] = ()
    """What a prompt named besides, such as `force` or `delete` for a push."""

    @classmethod
    def load(cls, fields: Mapping[str, Any]) -> "Grant":
        return cls(fields["kind"], fields["name"], tuple(fields["to"]), tuple(fields["also"]))

    @property
    def effect(self) -> str:
        """Completes "sandboxes can ..."."""
        match self.kind:
            case "host":
                return f"reach {self.name}"
            case "read":
                return f"read {self.name}"
            case "write":
                return f"read and change {self.name}, which undo covers only while the supervisor is on"
            case "env":
                return f"read the real value of ${self.name}"
            case "secret":
                return f"use ${self.name} at {', '.join(self.to)}, without seeing its value"
            case "fetch":
                return f"fetch {'any repository' if self.name == ANY else self.name} with your git login"
            case "push":
                return f"push new commits to {'any branch' if self.name == ANY else self.name}"
            case "forge":
                return f"{'make any change' if self.name == ANY else self.name} on the forge with your login"
            case "publish":
                return f"publish {'packages' if self.name == ANY else self.name} with your login"
