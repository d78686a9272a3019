"""`sandgate ui`: one more client of the daemon, in the browser. It shows and asks, and decides nothing."""
