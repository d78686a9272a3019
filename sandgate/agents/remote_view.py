"""What routing needs to know of a remote sandbox, which has its own programs and a copy of the workspace."""

from sandgate.agents.view import SessionView
from sandgate.backends.remote import capabilities, state
from sandgate.backends.remote.state import RemoteState


class RemoteView(SessionView):
    shares_files = False

    @property
    def has_gateway(self) -> bool:
        return capabilities.proxied(self._policy.config.sandbox.backend, self._policy.config)

    @property
    def has_gh(self) -> bool:
        """The guest says so. A lie gains nothing, as only the reads in host.toml then skip a prompt."""
        from sandgate.backends.remote.sandbox import RemoteSandbox

        found = self._sessions.loaded(self._policy.session)
        sandbox = found.sandbox if found else None
        return isinstance(sandbox, RemoteSandbox) and sandbox.sync.has_gh

    def differs_inside(self, program: str) -> bool:
        return True

    def busy(self) -> bool:
        found = self._sessions.loaded(self._policy.session)
        stored = state.parse_or(found.record.memory if found else {}, RemoteState(busy=True))
        return stored.busy or super().busy()
