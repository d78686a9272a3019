"""All that Sandgate knows of each agent and its hooks."""
