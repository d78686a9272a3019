"""Says what the local sandbox kept from a command. Each module gives `(cause, note)` pairs."""
