#!/usr/bin/env python3
"""Serves Sandgate's tools to an MCP client over standard input and output. The same as `sandgate mcp`."""

import sys

if __name__ == "__main__" and not __package__:
    # The checkout may be a workspace, so nothing but the package itself is imported from it.
    if not sys.flags.safe_path:
        del sys.path[0]
    import os.path

    sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
    import sandgate  # noqa: F401

    del sys.path[0]

import click


@click.command()
@click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False),
    metavar="DIR",
    help="The folder to share. Default: the git top level, or here.",
)
@click.option("--session", default="default", metavar="NAME", help="Default: that of --keep-alive.")
def mcp(workspace: str | None, session: str) -> None:
    """Serve sandbox tools to an MCP client, over standard input and output."""
    from sandgate.mcp.server import serve  # The SDK takes a second to import, which `--help` need not.

    serve(workspace, session)


if __name__ == "__main__":
    mcp()
