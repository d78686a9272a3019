"""`sandgate ui`."""

import contextlib
import os
import sys
import webbrowser

import click

from sandgate.base import folders, threads
from sandgate.web import server


@click.command()
@click.option("--no-browser", is_flag=True, help="Only print the link.")
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="By default, a free one.")
def ui(no_browser: bool, port: int) -> None:
    """Review, rewind, approve and manage in your browser. It serves until Ctrl-C."""
    # Without a display, the browser would be one that takes over the terminal and runs no script.
    graphical = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))

    def announce(link: str) -> None:
        click.echo(link)
        click.echo("This link works once. Ctrl-C closes the page.", err=True)
        if graphical and not no_browser:
            threads.start(ui, webbrowser.open, link)

    with contextlib.suppress(KeyboardInterrupt):
        server.serve(folders.current(), port, announce)
