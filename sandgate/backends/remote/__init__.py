"""The backends on other machines and in containers: one driver, above a small provider for each."""
