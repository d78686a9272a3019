UNSUPERVISED = "[sandbox]\nsupervisor = false\n"


def sh(world, command, *arguments, **options):
    result = world.sh(command, *arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def undo(world, *arguments, **options):
    return world.report("undo", "--yes", *arguments, **options)
