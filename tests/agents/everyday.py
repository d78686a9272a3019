"""An ordinary day's steps for an agent, and the home and project that they expect."""

import json
import re

from tests.agents import real

SKILLS = {
    "claude": ".claude/skills",
    "codebuddy": ".codebuddy/skills",
    "gemini": ".gemini/skills",
    "copilot": ".copilot/skills",
    "codex": ".codex/skills",
}
_PROFILE = """\
alias ll='ls -1 -F'
greet() { echo "hello $1"; }
export FROM_PROFILE=exported
[ -z "$BASH_VERSION" ] || shopt -s globstar
"""
_PROJECT = {
    ".gitignore": "node_modules\n__pycache__\n",
    "README.md": "# Demo\n\nA needle, and some more text.\n",
    "data.json": '{"items": [{"n": 1}, {"n": 2}]}\n',
    "src/calc.py": "def add(a, b):\n    return a - b  # needle\n",
    "src/deep/notes.txt": "one\ntwo\nthree\n",
    "test_calc.py": "from src.calc import add\n\nassert add(1, 2) == 3, 'wrong sum'\nprint('passed')\n",
    "old.log": "touch: cannot touch '/usr/share/x': Read-only file system\n",
    "hello.c": 'int puts(const char *);\nint main(void) { return puts("built") < 0; }\n',
    "package.json": '{"name": "demo", "scripts": {"hello": "node -p 6*7"}}\n',
}
_COMMIT = "GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z git commit"


def skills(agent):
    return SKILLS.get(agent, ".config/opencode/skills")


def furnish(world, agent):
    for name in (".bashrc", ".zshrc"):
        world.write(world.home / name, _PROFILE)
    world.write(world.home / ".bash_profile", ". ~/.bashrc\n")
    skill = world.home / skills(agent) / "report"
    world.write(skill / "SKILL.md", "---\nname: report\ndescription: Makes a report.\n---\nRun run.py.\n")
    world.write(skill / "run.py", "print('the skill ran')\n")
    for name, text in _PROJECT.items():
        world.write(world.project / name, text)
    world.write(world.project / "node_modules/dep/index.js", "// needle\n")
    assert world.run("sh", "-c", f"git add -A && {_COMMIT} -qm First").returncode == 0
    if agent == "claude":
        script = "echo 'export STAGE=dev; stage() { echo stage $STAGE; }' >> $CLAUDE_ENV_FILE"
        hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": script}]}]}
        world.write(world.project / ".claude/settings.json", json.dumps({"hooks": hooks}))


def _on_path_in_last_result(agent, pattern, command):
    """A step that runs `command` on the path which the step before it was told of."""

    def step(results):
        path = next(found[0] for result in results[::-1] if (found := re.search(pattern, result)))
        return real.shell(agent, command.format(path))

    return step


def core(agent):
    """Steps by name, for every agent."""
    steps = {
        "list": "ls",
        "read": "cat README.md",
        "search": "grep -rn needle . --include='*.py' --include='*.js' | sort",
        "search in vain": "grep -rn nosuchword src",
        "missing file": "cat nosuch.txt",
        "failing test": "python3 test_calc.py",
        "edit": "sed -i 's/a - b/(a + b)/' src/calc.py && python3 test_calc.py",
        "here-document": "cat > 'new file.txt' <<'END'\nit's \"quoted\", $HOME, `x` and ünïcode!\nEND",
        "status": "echo before; exit 3",
        "diff": "git status --short && git diff",
        "commit": f"git add -A && {_COMMIT} -m 'Fix the sum' && git log --format='%h %an %s'",
        "function": "greet you",
        "exported": "printenv FROM_PROFILE",
        "skill": f"python3 ~/{skills(agent)}/report/run.py",
        "old errors": "cat old.log",
        "long output": "seq -f '%060g' 1 3000 | sed 's/^0*1234$/marker 31234/'",
    }
    if agent == "opencode":  # On a busy machine it loses the end of long output, also without Sandgate.
        del steps["long output"]
    elif agent != "codex":  # It drops the middle, and saves nothing.
        saved = r"/\S+(tool-results|tool-outputs?|-tool-output-|/opencode/shell/)[\w./-]+\w"
        steps["saved output"] = _on_path_in_last_result(agent, saved, "grep marker {}")
    return steps


def claude(world):
    """The rest of Claude Code's."""
    readme = str(world.project / "README.md")
    task = r"/\S+/tasks/\w+\.output"
    ticker = (
        "echo first; until [ -e go ]; do sleep 0.1; done; echo second; until [ -e stop ]; do sleep 0.1; done"
    )

    def shell(command, **fields):
        return real.shell("claude", command, **fields)

    return {
        "alias": "ll src",
        "shell option": "echo src/**/*.txt",
        "function from the session's script": "stage",
        "bundled grep": "grep --version | head -1; grep -rl needle . | sort",
        "bundled find": "find --version | head -1; find src -name '*.txt'",
        "ripgrep": "rg -n --sort path needle",
        "ripgrep in vain": "rg nosuchword",
        "git grep in vain": "git grep nosuchword",
        "search a missing file": "grep needle nosuch.txt",
        "search after a pipe": "cat README.md | grep nosuchword",
        "search that is not last": "grep nosuchword README.md && echo found",
        "files differ": "diff README.md data.json",
        "false condition": "test -e nosuch.txt",
        "find in a missing folder": "find nosuch",
        "unknown program": "nosuchprogram --help 2>&1 | sed 's/.*: nosuch/nosuch/'",
        "both streams": "echo one; echo two >&2; echo three",
        "no input": "cat; echo done",
        "slice": "sed -n 2,3p src/deep/notes.txt; head -1 README.md; wc -l README.md",
        "json": "jq -c '[.items[].n]' data.json",
        "loop": 'for f in src/*.py; do echo "$f: $(wc -l < "$f")"; done',
        "process substitution": "comm -12 <(printf 'a\\nb\\n') <(printf 'b\\nc\\n')",
        "closed pipe": "yes | head -2",
        "inline python": "python3 - <<'END'\nimport os\nprint(os.getcwd(), os.path.expanduser('~'))\nEND",
        "npm script": "npm run --silent hello",
        "compile": "cc -o hello hello.c && ./hello && rm hello",
        "script": "printf '#!/bin/sh\\necho ran $1\\n' > run.sh && chmod +x run.sh && ./run.sh it",
        "move and link": "mkdir -p a/b && cp README.md a/b && mv a/b a/c && ln -s c/README.md a/link && ls a",
        "archive": "tar czf a.tgz a && rm -r a && tar xzf a.tgz && rm a.tgz && cat a/link",
        "temporary file": 't=$(mktemp) && echo kept > "$t" && cat "$t" && rm "$t"',
        "enter": "cd src",
        "entered": "pwd && ls deep",
        "leave": "cd .. && export GONE=1",
        "variables do not last": 'pwd; echo "[$GONE]"',
        "branch": "git switch -c topic && git mv data.json items.json && git status --short",
        "stash": "git stash -q && git stash list && git stash pop -q && git branch",
        "blame": "git blame -s src/calc.py && git show --stat --format=%s",
        "read tool": ("Read", {"file_path": readme}),
        "edit tool": ("Edit", {"file_path": readme, "old_string": "more", "new_string": "other"}),
        "see the edit": "git diff --stat README.md",
        "read in the shell": "cat hello.c",
        "edit what the shell read": (
            "Edit",
            {"file_path": str(world.project / "hello.c"), "old_string": "built", "new_string": "made"},
        ),
        "server": "python3 -m http.server 8123 >/dev/null 2>&1 &",
        "request": "curl -s --retry 30 --retry-connrefused --retry-delay 1 localhost:8123/src/deep/notes.txt",
        "own process": "lsof -t -i :8123 -s tcp:listen | wc -l",
        "stop the server": "kill $(lsof -t -i :8123 -s tcp:listen)",
        "background task": shell(ticker, run_in_background=True),
        "follow the task": _on_path_in_last_result(
            "claude", task, "touch go; until grep -q second {0}; do sleep 0.1; done; cat {0}; touch stop"
        ),
    }
