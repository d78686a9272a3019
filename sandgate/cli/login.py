"""`sandgate login` and `sandgate logout`."""

import sys

import click

from sandgate.backends.remote import credentials
from sandgate.backends.remote.provider import KINDS
from sandgate.base import folders
from sandgate.base.errors import SandgateError

provider_argument = click.argument(
    "provider", type=click.Choice([name for name, kind in KINDS.items() if kind.key_variables])
)


@click.command()
@provider_argument
def login(provider: str) -> None:
    """Keep a provider's key in the system's keyring.

    It asks for the key, or reads it from standard input.
    """
    from sandgate.backends.remote import keychain

    try:
        with keychain.opened() as ring:
            key = _read_key(provider)
            keychain.store(ring, provider, key)
    except keychain.KeyringUnusable as error:
        variable = KINDS[provider].key_variables[0]
        raise SandgateError(
            f"no key was stored: {error}. Set {variable} or remote.secrets_folder instead"
        ) from None
    credentials.announce_login(folders.current())
    click.echo(f"The key for {provider} is in the keyring. `sandgate doctor` tries it.")


@click.command()
@provider_argument
def logout(provider: str) -> None:
    """Remove a provider's key from the system's keyring."""
    from sandgate.backends.remote import keychain

    with keychain.opened() as ring:
        removed = keychain.remove(ring, provider)
    credentials.announce_login(folders.current())
    click.echo(f"Removed the key for {provider}." if removed else f"The keyring holds no key for {provider}.")


def _read_key(provider: str) -> str:
    typed = sys.stdin.isatty()
    key: str = (
        click.prompt(f"Key for {provider}", hide_input=True, err=True) if typed else sys.stdin.read(1 << 16)
    )
    if not credentials.is_key(key := key.strip()):
        raise SandgateError("no key was stored: a key is one word of printable ASCII. Copy it again")
    return key
