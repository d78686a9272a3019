"""A real keyring for a throwaway user."""

import contextlib


@contextlib.contextmanager
def keyring_of(world):
    """It may take a moment to answer."""
    (runtime := world.root / "runtime").mkdir(0o700)
    world.env |= {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={runtime}/bus", "XDG_RUNTIME_DIR": str(runtime)}
    # With no folder of services, the bus starts nothing by itself.
    config = world.write(
        world.root / "bus.conf",
        f"<busconfig><type>session</type><listen>unix:path={runtime}/bus</listen><policy context='default'>"
        "<allow send_destination='*'/><allow receive_sender='*'/><allow own='*'/></policy></busconfig>",
    )
    with world.start("dbus-daemon", f"--config-file={config}", "--print-address") as bus:
        bus.stdout.readline()
        with world.start("gnome-keyring-daemon", "--foreground", "--unlock", "--components=secrets") as ring:
            try:
                ring.stdin.write(b"dummy password")
                ring.stdin.close()
                yield
            finally:
                ring.kill()
                bus.kill()
