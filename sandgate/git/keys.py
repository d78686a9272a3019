"""Sorts git's config keys. Any key that is not known to be harmless is unsafe."""

import os
import re
from collections.abc import Collection
from typing import Literal

from sandgate.git.gitconfig import ConfigEntry

_ANY_VALUE = r"""
core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks|autocrlf
  |eol|safecrlf|quotepath|whitespace|abbrev|commentchar|commentstring|compression|loosecompression|longpaths
  |sparsecheckout|sparsecheckoutcone|untrackedcache|preloadindex|trustctime|checkstat|ignorestat|splitindex
  |commitgraph|multipackindex|bigfilethreshold|sharedrepository|fsync|fsyncmethod|fsyncobjectfiles|fscache
  |warnambiguousrefs|hidedotfiles|packedgitlimit|packedgitwindowsize|deltabasecachelimit|notesref)
extensions\.(worktreeconfig|objectformat|compatobjectformat|refstorage|preciousobjects|relativeworktrees|noop)
(user|author|committer)\.(name|email|useconfigonly)
(advice|color|column|feature|index|pack|repack|checkout|rerere|status|apply|am|grep|stash|sparse|gui)\..+
(fsck|fetch\.fsck|receive\.fsck)\.(?!skiplist)[a-z]+|i18n\.[a-z]+|versionsort\.suffix|column\.ui
init\.(defaultbranch|defaultobjectformat|defaultrefformat)|clean\.requireforce|add\.ignore-?errors
branch\.(autosetupmerge|autosetuprebase|sort)
branch\..+\.(merge|rebase|description|vscode-merge-base|gh-merge-base|github-pr-[a-z-]+|gk-[a-z-]+)
remote\..+\.(fetch|tagopt|prune|prunetags|skipdefaultupdate|skipfetchall|partialclonefilter|gh-resolved
  |followremotehead)
submodule\.(active|recurse|fetchjobs|propagatebranches)
submodule\..+\.(active|branch|ignore|shallow|fetchrecursesubmodules)
commit\.(verbose|cleanup|status)|tag\.sort
pull\.(rebase|ff|autostash)|push\.(default|autosetupremote|followtags|negotiate|useforceifincludes)
fetch\.(prune|prunetags|parallel|writecommitgraph|fsckobjects|unpacklimit|output|recursesubmodules)
merge\.(ff|conflictstyle|log|stat|renames|renamelimit|autostash|renormalize|verbosity|directoryrenames)
rebase\.(autosquash|autostash|stat|updaterefs|abbreviatecommands|missingcommitscheck|forkpoint|backend)
diff\.(algorithm|renames|renamelimit|context|interhunkcontext|colormoved|colormovedws|mnemonicprefix|noprefix
  |indentheuristic|relative|ignoresubmodules|wserrorhighlight)
log\.(date|decorate|follow|abbrevcommit|mailmap|showroot)|blame\.(date|showemail|coloring|showroot)
gc\.(auto|autodetach|autopacklimit|writecommitgraph|packrefs|cruftpacks|aggressivedepth|aggressivewindow)
maintenance\.(auto|autodetach|strategy)|protocol\.version|worktree\.(guessremote|userelativepaths)
receive\.(denycurrentbranch|denynonfastforwards|denydeletes|denydeletecurrent|fsckobjects|autogc
  |advertisepushoptions|unpacklimit)
uploadpack\.allow(filter|anysha1inwant|tipsha1inwant|reachablesha1inwant)|transfer\.(fsckobjects|unpacklimit)
http\.(postbuffer|version|lowspeedlimit|lowspeedtime)|lfs\.(repositoryformatversion|.+\.access|.+\.locksverify)
safe\.(directory|barerepository)|gitflow\.(branch|prefix)\.[a-z]+
"""
_HARMLESS = re.compile(re.sub(r"\n(?! )", "|", _ANY_VALUE.strip()), re.VERBOSE)
_HARMLESS_WITH = re.compile(
    r"core\.fsmonitor=(false|no|off|0|)|core\.hookspath=/dev/null|credential\.helper=|pager\.[a-z-]+=false|"
    r"(commit\.gpgsign|tag\.(gpgsign|forcesignannotated))=(false|no|off|0|)|"
    r"core\.pager=(cat|)|(core|sequence)\.editor=(true|:)|protocol\.file\.allow=\w+|"
    r"submodule\..+\.update=(checkout|rebase|merge|none)|diff\.submodule=(short|log)"
)
_REMOTE = re.compile(
    r"remote\..+\.(url|pushurl|push|mirror|promisor)|submodule\..+\.url|extensions\.partialclone|"
    r"submodule\.alternate(location|errorstrategy)"
)
_NAMES_REMOTE = re.compile(r"branch\..+\.(remote|pushremote)|remote\.pushdefault")
_STARTS_HELPER = re.compile(r"-|[\w+.-]*::|(?!(https?|ssh|git|file|git\+ssh)://)[\w+.-]+://")

INCLUDE = re.compile(r"include\.path|includeif\..*\.path")
RUN_WHEN_READING = re.compile(
    r"core\.(fsmonitor|pager|sshcommand|askpass|gitproxy|alternaterefscommand)|pager\..+|diff\.external|"
    r"filter\..+\.(clean|smudge|process)|diff\..+\.(command|textconv)|gpg\.(.+\.)?program|"
    r"credential\.(.+\.)?helper|remote\..+\.uploadpack|hook\..+\.command"
)
"""The keys whose programs even `git status`, `log`, `diff` or `fetch` may start."""


def harmless(key: str) -> bool:
    """Whatever its value."""
    return bool(_HARMLESS.fullmatch(key))


def sort(entry: ConfigEntry, remotes: Collection[str]) -> Literal["key", "remote"] | None:
    """None if it is harmless, `remote` if it only says where git connects. `remotes` are the file's own."""
    if harmless(entry.key):
        return None
    if _HARMLESS_WITH.fullmatch(f"{entry.key}={entry.value}") and "=" not in entry.key + entry.value:
        return None
    if _NAMES_REMOTE.fullmatch(entry.key):
        if entry.value == "." or entry.value in remotes:
            return None
    elif not _REMOTE.fullmatch(entry.key):
        return "key"
    return "key" if _STARTS_HELPER.match(entry.value) else "remote"


def remote_names(entries: Collection[ConfigEntry]) -> set[str]:
    return {
        entry.key[7:-4] for entry in entries if entry.key.startswith("remote.") and entry.key.endswith(".url")
    }


def leads_back(value: str, git_dir: str) -> bool:
    """Whether this `core.worktree` is the folder that holds `git_dir`, or a submodule's below it."""
    top, inside, rest = (git_dir + "/").partition("/.git/")
    target = os.path.realpath(os.path.join(git_dir, value))
    return bool(inside) and (target.startswith(top + "/") if rest else target == top)
