"""Recognises a literal `cd`, which is safe to run in the agent's own shell."""

from sandgate.routing import rewrite
from sandgate.shell.nodes import Member, Script, Word, pipelines


def entered_folder(member: Member) -> Word | None:
    """The operand, if `member` is a `cd` to a folder that its text gives in full."""
    if member.kind != "simple" or member.assignments or not member.words or member.words[0].text != "cd":
        return None
    operands = [word for word in member.words[1:] if word.source != "--"] or [Word("~", ())]
    folder = operands[0]
    plain = len(operands) == 1 and folder.text is not None and not folder.has_glob and not folder.has_braces
    quiet = all(r.word.source == ("1" if r.operator == ">&" else "/dev/null") for r in member.redirects)
    return folder if plain and quiet else None


def folders_entered(script: Script) -> list[str]:
    """The operands of the top-level `cd`s that, after a success, lead to where the shell ended."""
    folders: list[str] | None = []
    before, settled = "", folders
    for pipeline in pipelines(script):
        member, after = pipeline[0], pipeline[-1].operator
        if len(pipeline) == 1 and after != "&":
            for inner in member.bodies[0] if member.kind == "group" else [member]:
                folders = _after(inner, folders, certain=before != "||")
        if after == "&":
            folders = settled  # All of `cd x && make &` runs in a subshell.
        elif after not in ("&&", "||"):
            settled = folders
        before = after
    return folders or []


def _after(member: Member, folders: list[str] | None, *, certain: bool) -> list[str] | None:
    """None stands for a folder that is not known."""
    if not member.words or member.words[0].text not in ("cd", "pushd", "popd") or not certain:
        return folders
    if (folder := entered_folder(member)) is None:
        return None
    text = folder.text or ""
    if folder.source == "~" or folder.source.startswith("~/"):
        return ["~/" + rewrite.quote(text[2:]) if text[2:] else "~"]
    if text.startswith("/"):
        return [rewrite.quote(text)]
    if folders is None or folder.source.startswith("~"):
        return None
    return [*folders, rewrite.quote("./" + text if text.startswith("-") and text != "-" else text)]
