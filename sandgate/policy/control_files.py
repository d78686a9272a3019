"""Which files, by their names, make the host run code later."""

import re

from sandgate.config.files import PROJECT_FILE

AGENT_FOLDERS = (
    ".claude", ".codebuddy", ".codex", ".gemini", ".opencode", ".cursor", ".copilot", ".github/hooks",
)  # fmt: skip
SETTINGS = (
    PROJECT_FILE, "opencode.json", "opencode.jsonc",
    ".claude/settings.json", ".claude/settings.local.json",
    ".codebuddy/settings.json", ".codebuddy/settings.local.json",
    ".codex/config.toml", ".codex/hooks.json", ".codex/rules/",
    ".gemini/settings.json", ".gemini/.env", ".gemini/policies/",
    ".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/package.json",
    ".opencode/plugin/", ".opencode/plugins/", ".opencode/tool/", ".opencode/tools/",
    ".cursor/hooks.json", ".cursor/cli.json", ".cursor/mcp.json", ".cursor/sandbox.json",
    ".copilot/config.json", ".copilot/settings.json", ".copilot/mcp-config.json", ".copilot/hooks/",
    ".github/hooks/", ".github/copilot/settings.json", ".github/copilot/settings.local.json",
)  # fmt: skip
"""Put aside when a sandbox writes them. A name that ends in `/` stands for the files in that folder."""
REPORTED = (
    ".envrc", ".mcp.json", ".husky/", ".pre-commit-config.yaml", "lefthook.yml", "mise.toml", ".mise.toml",
    ".vscode/tasks.json", ".vscode/settings.json", ".vscode/launch.json", ".vscode/mcp.json",
    ".zed/tasks.json", ".zed/settings.json", ".idea/workspace.xml", ".devcontainer/devcontainer.json",
)  # fmt: skip
"""Ordinary project files that some host tool also acts on. They stay, and the caller is told."""
HOOK_SETTINGS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", "lefthook-local.yml")
"""What an installed hook of these tools goes on to run."""
GIT_HOOKS = (
    "applypatch-msg", "pre-applypatch", "post-applypatch", "pre-commit", "pre-merge-commit", "commit-msg",
    "prepare-commit-msg", "post-commit", "pre-rebase", "post-checkout", "post-merge", "pre-push", "update",
    "pre-receive", "proc-receive", "post-receive", "post-update", "reference-transaction", "pre-auto-gc",
    "push-to-checkout", "post-rewrite", "sendemail-validate", "post-index-change",
)  # fmt: skip
GIT_STORES = frozenset({
    "objects", "refs", "logs", "reftable", "info", "worktrees", "modules", "lfs", "rr-cache", "rebase-merge",
    "rebase-apply", "sequencer",
})  # fmt: skip
"""The folders of a git folder in which git reads and writes, through any link that it finds."""
INERT = re.compile(r".*\.(sample|put-aside-\w+)", re.DOTALL)
"""Nothing runs a file of such a name."""
_EXTENSIONS = re.compile(
    r"(?i)(^|/)(command|skill|agent|mode|plugin|extension|hook|output-style|workflow)s?/"
)


def is_note(name: str) -> bool:
    """Whether a path in an agent's folder is a plan or a memory. Other Markdown there can carry hooks."""
    return name.lower().endswith(".md") and not _EXTENSIONS.search(name)


def is_settings(name: str) -> bool:
    """For a path from the top of a workspace."""
    return any(name.startswith(known) if known.endswith("/") else name == known for known in SETTINGS)
