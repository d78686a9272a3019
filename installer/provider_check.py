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
    if capabilities.proxied(name, subject.config):
        yield ok(f'the container\'s only way out is the proxy, in mode "{subject.config.network.mode}"')
    elif name == "container" and subject.config.network.mode != "off":
        yield ok("the container has the engine's network, with your LAN, as remote.provider_network asks")
