def ok(world, command, *options):
    """The notes of a command that has to succeed."""
    result = world.sh(f"set -e; {command}", *options)
    assert result.returncode == 0, result.stderr
    return result.stderr


def setting(world, key, folder="."):
    return world.run("git", "-C", folder, "config", key).stdout.strip()


def held(world):
    """Ids, by key or by path from the project."""
    listed = world.report("status")["held"]
    return {one["key"] or one["path"].removeprefix(f"{world.project}/"): one["id"] for one in listed}
