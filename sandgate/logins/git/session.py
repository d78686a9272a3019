"""What git's two transports need of the sandbox's session."""

from collections.abc import Sequence
from typing import Protocol

from sandgate.logins.git.access import Access
from sandgate.logins.git.lfs import LfsLinks
from sandgate.logins.git.packets import PushRequest
from sandgate.logins.git.recorded import Target
from sandgate.logins.service import Caller
from sandgate.policy import Policy


class GitSession(Protocol):
    links: LfsLinks

    def policy(self) -> Policy: ...

    def access(self, commands: Sequence[Caller]) -> Access:
        """As of now: a command that has ended since it made the connection gives nothing."""

    def refusals(
        self, commands: Sequence[Caller], target: Target, push: PushRequest, cwd: str = ""
    ) -> dict[str, str]:
        """`cwd` is where git says that it runs."""

    def note(self, message: str, commands: Sequence[Caller]) -> None: ...

    def log(self, use: str, status: int, refused: bool) -> None: ...
