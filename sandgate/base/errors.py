"""Every failure that Sandgate reports. A message is one line: what was stopped, why, and the fix."""


class SandgateError(Exception):
    """Sandgate could not do its part, so the command does not run."""

    status = 125


class ConfigError(SandgateError):
    """A config file cannot be read, or holds something that it may not."""


class Refused(SandgateError):
    """Policy forbids the request."""

    status = 126


class SandboxGone(SandgateError):
    """The sandbox died before it was given the command, so a new one may run it."""
