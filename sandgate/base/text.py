"""Keeps names and commands that a sandbox chose from acting on the user's terminal."""


def printable(text: str) -> str:
    """`text` on one line, with control characters and stray bytes written as escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def note(message: str) -> bytes:
    """One of Sandgate's own lines for standard error."""
    return f"sandgate: {printable(message)}\n".encode()
