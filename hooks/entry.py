"""What the launchers of earlier releases import. Today's go straight to the client, and save a package."""

from sandgate.hook_client import main as main
