"""The hook's entry, and all that Sandgate knows of each agent."""
