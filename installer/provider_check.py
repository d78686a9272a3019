"""`sandgate doctor` on a remote backend: the settings, the address and the key."""

from collections.abc import Iterator

from sandgate.installer.findings import Finding, Subject, ok


def provider(subject: Subject) -> Iterator[Finding]:
    name = subject.config.sandbox.backend
    if name == "local":
        return
    from sandgate.backends.remote import capabilities, strays

    strays.find(name, subject.folders, subject.config, subject.env, {})
    yield ok(f"{name} answers" if name == "container" else f"{name} answers, and accepts the key")
    capabilities.check(name, subject.config)
