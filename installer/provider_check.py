"""`sandgate doctor` on a remote backend: the settings, the address and the key."""

from collections.abc import Iterator, Mapping

from sandgate.backends.worker_table import WorkerTable
from sandgate.base.folders import Folders
from sandgate.config import Config
from sandgate.installer.findings import CheckContext, Finding, ok


def provider(context: CheckContext) -> Iterator[Finding]:
    if context.config.sandbox.backend != "local":
        yield from probe(context.folders, context.config, context.env)


def probe(folders: Folders, config: Config, env: Mapping[str, str]) -> Iterator[Finding]:
    """Raises SandgateError, which tells a bad key from a bad address."""
    from sandgate.backends.remote import capabilities, strays

    name = config.sandbox.backend
    strays.find(WorkerTable(), name, folders, config, env, {})
    yield ok(f"{name} answers" if name == "container" else f"{name} answers, and accepts the key")
    capabilities.check(name, config)
    if capabilities.proxied(name, config):
        yield ok(f'the container\'s only way out is the proxy, in mode "{config.network.mode}"')
    elif name == "container" and config.network.mode != "off":
        yield ok("the container has the engine's network, with your LAN, as remote.provider_network asks")
