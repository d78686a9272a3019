"""A running local sandbox.

It is a guest in namespaces of its own, and a keeper outside that mounts things for it. `plan` is what is
mounted now: `prepare` works out the wanted plan before each command and applies the difference, so settings
change without a restart. A new plan replaces the old object, and readers need no lock. One reentrant lock
orders `prepare`, `connect`, `busy` and `stop`. A stopped sandbox never starts again.
"""

import contextlib
import errno
import functools
import os
import socket
import threading
from collections.abc import Callable, Set

from sandgate.backends.local import activity, agent_mounts, environment, plan
from sandgate.backends.local.bubblewrap import Namespaces
from sandgate.backends.local.keeper import Keeper
from sandgate.backends.local.mount_table import MountTable
from sandgate.backends.local.plan import Mount, MountPlan
from sandgate.backends.local.processes import Processes, numbered
from sandgate.backends.local.storage import Storage
from sandgate.backends.local.supervisor import Supervisor
from sandgate.backends.local.write_gate import WriteGate
from sandgate.base.errors import SandboxGone, SandgateError
from sandgate.control import inside
from sandgate.policy import Policy, tool_settings
from sandgate.workspace import writable

_BATCH = 500
_OWN_SPACE = ("home", "tmp")
_FROM_HOST = ("shared", "opened", "restricted")


class _Cached:
    """A plan, made again only when its inputs or the folders that it watches have changed."""

    def __init__(self, make: Callable[[Policy, Storage], MountPlan]) -> None:
        self.plan = MountPlan()
        self._make = make
        self._seen: object = None

    def refresh(self, policy: Policy, storage: Storage, inputs: object) -> bool:
        watched = self.plan.watched
        seen = (inputs, _stamps(watched))
        if seen == self._seen:
            return False
        self.plan = self._make(policy, storage)
        # Stamps from before the plan was made cannot miss a change; newly watched folders have none yet.
        self._seen = seen if self.plan.watched == watched else None
        return True

    def forget(self) -> None:
        self._seen = None


def _stamps(paths: list[str]) -> list[tuple[int, int] | None]:
    found: list[tuple[int, int] | None] = []
    for path in paths:
        try:
            info = os.lstat(path)
            found.append((info.st_ino, info.st_ctime_ns))
        except OSError:
            found.append(None)
    return found


class LocalSandbox:
    def __init__(self, policy: Policy) -> None:
        self.plan = MountPlan()
        """What is mounted now."""
        self._lock = threading.RLock()
        self._sharing = _Cached(plan.sharing)
        self._agents = _Cached(agent_mounts.plan)
        self._private_stamps: object = None
        self._points: object = None
        self._movable: list[str] = []
        """The host's paths that are mounted in the sandbox's own space, whose folders it can rename."""
        self._linked: set[str] = set()
        self._stopped = False
        if policy.source is None:
            writable.remember(policy.folders, [str(policy.workspace.root)])
        self._parts = contextlib.ExitStack()
        with self._lock, contextlib.ExitStack() as parts:
            self.storage = Storage(policy.folders, policy.workspace, throwaway=policy.source is not None)
            parts.callback(self.storage.close)
            self._keeper = Keeper()
            parts.callback(self._keeper.stop)
            supervisor = Supervisor(policy.folders) if policy.config.sandbox.supervisor else None
            if supervisor:
                parts.callback(supervisor.stop)
            self._namespaces = Namespaces(policy)
            parts.callback(self._namespaces.stop)
            self.pid = self._namespaces.pid
            """The guest, as the host numbers it."""
            try:
                self._keeper.ask("join", self.pid)
            except OSError as error:
                fix = (
                    "It needs Linux 5.12 or later" if error.errno == errno.ENOSYS else "Run `sandgate doctor`"
                )
                raise SandgateError(f"cannot set up the sandbox: {error.strerror}. {fix}") from None
            self.supervisor: Supervisor | None = None
            """None if it is switched off, or the kernel or a container forbids it."""
            if supervisor and self._namespaces.listener is not None:
                supervisor.attach(self._namespaces.listener, self.open_folder("/"), self.pid, self.stop)
                self.supervisor = supervisor
            elif supervisor:
                supervisor.stop()
            self.gate: WriteGate | None = None
            if self.supervisor and policy.source is None:
                self.gate = WriteGate(self.supervisor, self._keeper, policy.workspace)
                parts.callback(self.gate.close)
            self._processes = self.open_folder("/proc")
            parts.callback(os.close, self._processes)
            self.mount_table = parts.enter_context(
                contextlib.closing(MountTable(self.pid, self.open_folder("/")))
            )
            git_dir = policy.workspace.git_dir
            self._settings = tool_settings.for_home(policy.env, policy.folders, git_dir)
            self._settings |= tool_settings.for_project(policy.env, policy.folders, policy.workspace.root)
            tool_settings.name_pnpm_store(self._settings, policy.env, policy.folders)
            git = self._settings.get(".gitconfig", b"")
            self._settings[".gitconfig"] = git + inside.INCLUDE
            common = policy.workspace.common_dir
            both = git + ((common and tool_settings.read(f"{common}/config", policy.folders)) or b"").lower()
            self.may_sign = b"sign" in both or b"[gpg" in both
            hooks = (
                tool_settings.git_hooks(policy.env, policy.folders, git_dir) if b"hookspath" in git else None
            )
            self._surroundings = _Cached(functools.partial(plan.surroundings, git_hooks=hooks))
            self.prepare(policy)
            self._spare = self._open_channel()
            parts.callback(lambda: self._spare.close())
            self._parts = parts.pop_all()

    def identity(self) -> dict[str, str]:
        return {"runtime": "bubblewrap", "kernel": os.uname().release, "pid": str(self.pid)}

    def alive(self) -> bool:
        supervised = self.supervisor is None or self.supervisor.alive()
        return not self._stopped and self._namespaces.alive() and self._keeper.alive() and supervised

    def busy(self) -> bool:
        with self._lock:
            return not self._stopped and activity.busy(self._processes)

    def processes(self) -> dict[int, str] | None:
        with contextlib.closing(Processes(self.open_folder("/proc"))) as table:
            lines = {pid: table.read(pid, "cmdline") for pid in sorted(table.pids())}
        return {
            pid: os.fsdecode(line.rstrip(b"\0").replace(b"\0", b" ")) for pid, line in lines.items() if line
        }

    def writes_to(self) -> Set[str]:
        return self.plan.shared

    def environment(self, policy: Policy) -> dict[str, str]:
        return environment.inside(policy)

    def connect(self) -> socket.socket:
        """The next channel is opened ahead, so that the guest has answered by the time it is needed."""
        with self._lock:
            if self._stopped:
                raise SandboxGone("the sandbox has ended")
            spare = self._open_channel()  # This also finds a guest that has died since.
            taken, self._spare = self._spare, spare
            return taken

    def _open_channel(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._namespaces.control, [b"+"], [theirs.fileno()])
            except OSError:
                ours.close()
                raise SandboxGone("the sandbox has ended") from None
        return ours

    def open_socket(self, family: int, kind: int = socket.SOCK_STREAM, protocol: int = 0) -> socket.socket:
        """A socket in the sandbox's network, for the daemon to use. Raw ones are allowed."""
        return socket.socket(fileno=self._keeper.ask("open_socket", family, kind, protocol))

    def open_folder(self, path: str) -> int:
        """A folder as the sandbox sees it. Whatever is below it is untrusted: reach it through `safefs`."""
        return self._keeper.ask("open_folder", path)

    def replace_file(self, path: str, data: bytes) -> None:
        """From now on the sandbox reads `data` in this file of the system's or a toolchain's."""
        with self._lock:
            mounts = self.plan.mounts | {path: Mount("mask", "tools", path, self.storage.file(data))}
            self._apply(MountPlan(mounts, self.plan.shared, copied=self.plan.copied))

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._parts.close()

    rest = release = stop

    def prepare(self, policy: Policy) -> None:
        with self._lock:
            if self._stopped:
                raise SandboxGone("the sandbox has ended")
            stamps = _stamps([self.storage.home, *self.storage.uppers()])
            if stamps != self._private_stamps:
                self._private_stamps = stamps
                if self.storage.toolchain_deleted():
                    raise SandboxGone("a command deleted the sandbox's view of a toolchain")
                self.storage.seed(self._settings)
                self._linked.clear()
            self._drop_lost_mounts()
            variables = [policy.env.get(name) for name in plan.VARIABLES]
            try:
                changed = self._sharing.refresh(policy, self.storage, _sharing_inputs(policy))
                if changed:
                    real = self._sharing.plan.shared - (
                        {str(policy.workspace.root)} if policy.source else set()
                    )
                    writable.remember(policy.folders, real)
                changed |= self._agents.refresh(policy, self.storage, agent_mounts.inputs(policy))
                if self._surroundings.refresh(policy, self.storage, variables) or changed:
                    self._apply(self._merged())
                self._link(policy.env.get("PWD", ""))
                if self.gate:
                    self.gate.follow(self.plan, lambda: not numbered(os.listdir(self._processes)))
            except OSError as error:
                self._sharing.forget()
                raise SandgateError(
                    f"cannot give the sandbox {error.filename}: {error.strerror}. Check that path"
                ) from None

    def _drop_lost_mounts(self) -> None:
        """Raises SandboxGone if a host folder has moved inside, where no later plan would reach it."""
        table, mounts = self.mount_table, self.plan.mounts
        table.refresh_if_moved()
        if table.points is self._points:
            return
        if moved := table.moved.intersection(self._movable):
            raise SandboxGone(f"a command moved the sandbox's view of {min(moved)}")
        points = self._points = table.points
        kept = {path: one for path, one in mounts.items() if path in points or one.kind in ("link", "folder")}
        if len(kept) < len(mounts):
            self.plan = MountPlan(kept, self.plan.shared, copied=self.plan.copied)
            self._sharing.forget()

    def _merged(self) -> MountPlan:
        shared = self._sharing.plan.shared
        # Other calls, with another PATH, may still be using a toolchain: those are only ever added.
        kept = {path: mount for path, mount in self.plan.mounts.items() if mount.role == "tools"}
        around = self._agents.plan.mounts | self._surroundings.plan.mounts | kept
        around |= {path: mount for path, mount in self.plan.mounts.items() if mount.role == "tmp"}
        mounts = {path: mount for path, mount in around.items() if not writable.covers(shared, path)}
        return MountPlan(mounts | self._sharing.plan.mounts, shared, copied=self._sharing.plan.copied)

    def _apply(self, wanted: MountPlan) -> None:
        present = self.plan.mounts
        withdrawn = {
            path
            for path, mount in present.items()
            if mount.role in ("shared", "opened", "hidden", "restricted") and wanted.mounts.get(path) != mount
        }
        # A mount covers, or takes away, those below it: they are made again.
        new = withdrawn | {path for path, mount in wanted.mounts.items() if present.get(path) != mount}
        if self.gate:
            self.gate.expect_mounts(new)
        if withdrawn:
            self._keeper.ask("unmount", sorted(withdrawn, reverse=True))
            self.mount_table.refresh()  # The new mounts reuse their ids.
            # Only what the host has removed: another session may still have a mount on any other.
            self.storage.remove_mount_points(path for path in withdrawn if not os.path.lexists(path))
        self._mount([mount for path, mount in wanted.mounts.items() if writable.covers(new, path)], wanted)
        from_host = [path for path, mount in wanted.mounts.items() if mount.role in _FROM_HOST]
        holders = {path: wanted.at(os.path.dirname(path)) for path in from_host}
        self._movable = [path for path, holder in holders.items() if holder and holder.role in _OWN_SPACE]
        self.mount_table.follow(self._movable)
        self.plan = wanted

    def _mount(self, mounts: list[Mount], within_plan: MountPlan) -> None:
        mounts.sort(key=lambda mount: mount.target.split("/"))
        steps = []
        for mount in mounts:
            # Mount points are made in the sandbox's own space only, never in a folder of the user's.
            holder = within_plan.at(os.path.dirname(mount.target))
            own_space = holder is None or holder.role in _OWN_SPACE
            if own_space or mount.kind not in ("link", "folder"):
                steps.append(
                    mount._asdict() | {"create": own_space and mount.kind not in ("mask", "guard", "pin")}
                )
        for start in range(0, len(steps), _BATCH):
            self._keeper.ask("mount", steps[start : start + _BATCH])

    def _link(self, path: str) -> None:
        """The caller may know the workspace by a path that leads through a link."""
        if path not in self._linked and os.path.isabs(path):
            self._linked.add(path)
            links = MountPlan(shared=self.plan.shared)
            links.link(writable.resolve(path)[1])
            self._mount(list(links.mounts.values()), self.plan)


def _sharing_inputs(policy: Policy) -> object:
    return policy.workspace, policy.config.sandbox, policy.extra_folders, policy.restrictions
