"""Git's fetches and pushes, with the user's login added on the host."""
