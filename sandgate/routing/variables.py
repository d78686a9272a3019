"""The shell variables that a command may set without steering a program."""

import re

ANY_TEXT = "\x00"
"""Stands in a word for what is not known beforehand. No command holds it."""

_OWN_NAME = re.compile(
    r"[a-z][a-z\d_]*|[A-Z]\d?|(?:[A-Z]+_)?(?:FILES?|SHA|BRANCH|COMMIT|NUM|NUMBER|COUNT|PATTERN)|"
    r"PR|DIR|REPO|OWNER|ID|RUN_ID|PR_ID|NAME|BASE|SRC|ROOT|TARGET|OUT|MSG|BODY|TITLE|TAG|REF"
)
_SHELLS_NAME = re.compile(
    r"(?:cd|f|mail|man|module_)?path|argv|(?:pipe)?status|psvar|watch|fignore|signals|hist\w*|prompt|options|"
    r"commands|(?:dis_)?(?:functions\w*|[gs]?aliases|builtins|reswords|patchars)|parameters|modules|dirstack|"
    r"(?:named|user|job)dirs|job(?:texts|states)|func\w+|usergroups|mapfile|term(?:cap|info)|widgets|keymaps|"
    r"auto_resume|\w+_(?:proxy|functions)|(?:zsh|zle|npm)_\w+|(?:GIT|GH|AWS|SSL|LD|BASH|ZSH|PIP|UV|NODE)_\w+"
)
HARMLESS_SETTING = re.compile(
    # In an encoding such as GBK, a backslash in a script can be half of a character.
    r"(?:LC_[A-Z]+|LANG)=(?:C|POSIX|\w+\.(?i:utf-?8))?|LANGUAGE=\w*|"
    r"TZ=[\w+-]*(?:/[\w+-]+)*|(?:GIT_|GH_)?PAGER=(?:cat)?|"
    r"(?:NO_COLOR|FORCE_COLOR|CLICOLOR|CLICOLOR_FORCE|CI|GIT_OPTIONAL_LOCKS|GIT_TERMINAL_PROMPT)=\w*|"
    r"AWS_(?:PROFILE|REGION|DEFAULT_REGION)=[\w-]*|"
    r"COLUMNS=[0-9]+"  # zsh evaluates it as arithmetic, in which a name can run a command.
)


def is_own_variable(name: str) -> bool:
    """Whether setting `name` means nothing to the shell or to the programs that it starts."""
    return bool(_OWN_NAME.fullmatch(name)) and not _SHELLS_NAME.fullmatch(name)
