"""`sandgate doctor` on a remote backend: the settings, the address and the key."""

from collections.abc import Iterator

from sandgate.backends.remote.worker_table import WorkerTable
from sandgate.installer.findings import CheckContext, Finding, ok


def provider(context: CheckContext) -> Iterator[Finding]:
    name = context.config.sandbox.backend
    if name == "local":
        return
    from sandgate.backends.remote import capabilities, strays

    strays.find(WorkerTable(), name, context.folders, context.config, context.env, {})
    yield ok(f"{name} answers" if name == "container" else f"{name} answers, and accepts the key")
    capabilities.check(name, context.config)
    if capabilities.proxied(name, context.config):
        yield ok(f'the container\'s only way out is the proxy, in mode "{context.config.network.mode}"')
    elif name == "container" and context.config.network.mode != "off":
        yield ok("the container has the engine's network, with your LAN, as remote.provider_network asks")
