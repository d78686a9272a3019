import os
import subprocess

import pytest


@pytest.mark.parametrize(
    "command",
    [
        "ls; pwd\nls src # rm -r src",
        "cd src && cat main.py && cd .. && cat README.md",
        "(cd src && ls); cat README.md",
        "{ ls; pwd; } 2>/dev/null | wc -l",
        "if [ -f README.md ]; then cat README.md; elif true; then ls; else echo no; fi",
        '[[ -d src ]] && ! test -e out && echo "status $?"',
        'for name in src/*.py README.md; do echo "== $name"; head -1 "$name"; done',
        'FILE=README.md; wc -l $FILE "${FILE}"',
        'lines=$(wc -l < README.md); echo "$lines lines"',
        'cat "$(git rev-parse --show-toplevel)/README.md" "$PWD/README.md" ~/project/README.md',
        'cd "$(git rev-parse --show-toplevel)" && git status',
        "git diff $(git merge-base main HEAD) -- src",
        "git log origin/$(git branch --show-current)..HEAD",
        "cat <<'A' | wc && ls\n$(rm x)\nA\ncat <<B\nplain\nB",
        "cat <<-'END'\n\t`rm x`\n\tEND",
        "grep -c $'\\t' README.md",
        'grep "end$" README.md',
        "grep 日本語 README.md | head -1",
        "time /usr/bin/wc README.md",
        "cat src/[mo]*.py .env.example",
        "printf '%-9s %d\\n' 2 3",
        "echo $PATH $((2 * 3)) $(date +%F)",
        "which node python3; type -a ls",
        'LC_ALL=en_US.UTF-8 ls "$(pwd)/src"; echo "in $(git rev-parse --show-toplevel)"',
        "COLUMNS=200 git diff --stat $(git rev-parse HEAD~1) $(git rev-parse --verify topic)",
    ],
)
def test_a_command_that_only_reads_is_left_alone_and_approved(shared, command):
    decision = shared.route(command)
    assert (decision.verdict, decision.command, decision.approved) == ("host", None, True), decision.reason


@pytest.mark.parametrize(
    "command",
    [
        "",
        "ls &",
        "ls\r",
        "ls \\\n src",
        "echo a\\ #; rm x",
        "echo `pwd`",
        "cat <<E\n$HOME\nE",
        "cat <<E'N'D\nEND\nrm x\nE'N'D",
        "cat <<E\nE\\\n\nrm x\nE",
        'echo "$(cat <<\'E\'\nE)"; rm x; echo "\nE\n)"',
        "echo ${HOME:-x}",
        "x=1; echo $((x))",
        "x=1; echo $[x]",
        'x=a; echo "$x[$(rm x)]"',
        "x=README.md; cat $x:h",
        "cat {README.md,.env}",
        "{ echo a } always { rm x; }",
        "echo *(e:'rm x':)",
        "echo {PATH}>/dev/null",
        "cat =ls",
        "cat <1-5",
        "< README.md",
        "printf %d 'a[$(rm x)]'",
        "printf %n PATH",
        "abc='a[$(rm x)]'; [[ \"$(git rev-parse abc)\" -eq 0 ]]",
        "for path in .; do ls; done",
        "IFS=a; ls",
        "https_proxy=x; ls",
        "while true; do ls; done",
        "cat README.md > >(cat)",
        "ls 2>errors",
        "cat </dev/tcp/localhost/1",
        "cat $(echo .env)",
        'cat "$(echo .env)"',
        "a='README.md .env'; cat $a",
        "a=.env; false && a=README.md; cat $a",
        "for a in README.md .env; do cat $a; done",
        "cat .e*",
        "cat .[a-z]nv",
        "cat **/*.py",
        "cd src || true; cat ../.env",
        "cd ~/.ssh && cat key",
        "cd && cat .ssh/key",
        "cd $(git rev-parse --show-toplevel) && cat .ssh/key",
        'cat "$(git rev-parse --show-toplevel)/etc/passwd"',
        "cat ../.ssh/key",
        "cat /proc/self/cwd/README.md",
        "echo ~/.ssh/*",
        "ls | rg -f -",
        "cat $SHELL",
        "sed 1,2 README.md",
        "sed 's/a/b' README.md",
        "printf 'a%'",
        "command cd src",
        "grep -r KEY /dev/stdin < .",
        "git diff ~/.$(git rev-parse netrc src)/project",
        "env",
        'cat "$(pwd <missing)/etc/passwd"',
        'cat "$(timeout 0.001 pwd)/etc/passwd"',
        'cat "$(/bin/pwd)/README.md"',
        'awk "BEGIN {sys$(git branch --show-current)tem(1)}"',
        'awk "BEGIN {sys$(git rev-parse --show-toplevel)tem(1)}"',
        'cat "$(git rev-parse --abbrev-ref HEAD)"',
        "find $(git rev-parse --show-toplevel)",
        'git -C "$(git rev-parse --show-toplevel)" status',
        'git diff "$(git rev-parse --show-toplevel)/$(git branch --show-current)" README.md',
        'git diff "../project$(git merge-base a b)/x" README.md',
        'git blame "$(git branch --show-current)"',
        'git log "--format=%$(git branch --show-current)"',
        "x=a; cat $xéREADME.md",
        'cat ""~/notes',
        'x=; y="$x"~/notes; cat "$y"',
        "cat ''=ls",
        "sed 's/a/'<(true)'/' README.md",
        "LC_ALL=zh_CN.GBK sed p README.md",
    ],
)
def test_what_is_not_fully_understood_is_sandboxed(shared, command):
    assert shared.verdict(command) == "sandbox"


def test_a_folder_is_followed_down_both_branches(scene):
    (scene.project / "src/guide").symlink_to(scene.home / ".ssh/key")
    assert scene.verdict("cat guide") == "host"
    assert scene.verdict("true && cd src; cat guide") == "sandbox"
    assert scene.verdict("(cd src); cat guide") == "host"


def test_a_link_to_a_secret_file_in_the_workspace_is_not_read(scene):
    (scene.project / "plain.txt").symlink_to(".env")
    assert scene.verdict("cat plain.txt") == scene.verdict("cat *.txt") == "sandbox"


def test_dot_dot_is_taken_after_a_link(scene):
    (scene.project / "away").symlink_to(scene.home / ".ssh")
    assert scene.verdict("cat away/../README.md") == "sandbox"


def test_a_link_loop_and_a_fifo_are_sandboxed(scene):
    (scene.project / "loop").symlink_to("loop")
    os.mkfifo(scene.project / "pipe")
    assert scene.verdict("cat loop") == scene.verdict("cat pipe") == "sandbox"


def test_a_file_named_like_an_option_is_not_globbed_in(scene):
    assert scene.verdict("sort *", cwd="src") == "host"
    scene.write("src/-oout")
    assert scene.verdict("sort *", cwd="src") == "sandbox"


def test_a_branch_named_like_an_option_is_not_substituted(scene):
    scene.write(".git/HEAD", "ref: refs/heads/--output=out\n")
    assert scene.verdict("git log $(git branch --show-current)") == "sandbox"


def test_a_recursive_search_stops_at_a_deep_secret_but_a_listing_does_not(scene):
    assert scene.verdict("grep -r x src") == "host"
    scene.write("src/a/b/server.pem")
    assert scene.verdict("grep -r x src") == scene.verdict("rg x src") == "sandbox"
    assert scene.verdict("find src") == "host"


def test_a_tree_too_large_to_check_is_searched_in_the_sandbox(scene):
    for number in range(5001):
        (scene.project / f"docs/{number}").touch()
    assert scene.verdict("grep -r x docs") == "sandbox"


def test_what_the_sandbox_hides_is_not_read_on_the_host(scene):
    scene.view.hidden.append(str(scene.project / "docs/guide.md"))
    for command in ("cat docs/guide.md", "cat docs/*", "grep -r x docs", "git diff"):
        assert scene.verdict(command, sandbox={"hide": ["guide.md"]}) == "sandbox", command


def test_a_read_beyond_workspace_and_system_is_left_to_the_agents_rules(scene):
    scene.view.shown.append(str(scene.write("../data/table.csv").parent))
    for command in ("cat ~/data/table.csv", "gh pr view 1 </dev/null", "git fetch origin"):
        decision = scene.route(command)
        assert (decision.verdict, decision.approved) == ("host", False)
    assert scene.route("cat /etc/passwd").approved


def test_while_a_sandbox_process_lives_workspace_reads_are_sandboxed(scene):
    scene.view.is_busy = True
    for command in ("cat README.md", "ls", "git status", "echo *", "cd src", "test -f x"):
        assert scene.verdict(command) == "sandbox", command
    assert scene.verdict("echo a | cat - /etc/passwd") == scene.verdict("gh pr view 1 | head") == "host"
    assert scene.verdict("git fetch") == "ask"


@pytest.mark.parametrize("entry", ["{project}/bin", "bin", "{home}/linked"])
def test_a_program_planted_on_path_is_never_run_on_the_host(scene, entry):
    (scene.home / "linked").symlink_to(scene.project / "bin")
    scene.env["PATH"] = entry.format(project=scene.project, home=scene.home) + ":/usr/bin"
    assert scene.verdict("ls") == scene.verdict("git fetch") == "host"
    scene.write("bin/ls", mode=0o755)
    scene.write("bin/ssh", mode=0o755)
    assert scene.verdict("ls") == "sandbox"
    assert "`ssh` is" in scene.route("git fetch").reason


def test_a_tool_that_the_sandbox_installed_runs_there(scene):
    scene.view.installed = ("jq",)
    assert scene.verdict("jq . README.md") == scene.verdict("command -v jq") == "sandbox"


def test_a_version_managers_shim_is_not_trusted(scene):
    scene.env["PATH"] = f"{scene.write('../.asdf/shims/jq', mode=0o755).parent}:/usr/bin"
    assert scene.verdict("jq . README.md") == "sandbox"


@pytest.mark.parametrize(
    ("name", "value", "command"),
    [
        ("RIPGREP_CONFIG_PATH", "/etc/rgrc", "rg x src"),
        ("PYTHONPATH", ":/usr/lib/x", "gcloud config list"),
        ("PERL5LIB", "lib", "shasum README.md"),
        ("GIT_CONFIG_KEY_0", "url.https://me:pw@example.invalid/.insteadOf", "git remote -v"),
        ("KUBECONFIG", "/etc/kube:kube.yaml", "kubectl get pods"),
        ("GIT_DIR", "/elsewhere", "git status"),
        ("CDPATH", "/elsewhere", "cd src"),
        ("POSIXLY_CORRECT", "1", "grep x README.md -e .env"),
        ("name", "exported", "name=x; ls"),
    ],
)
def test_a_variable_that_steers_a_tool_ends_the_proof(scene, name, value, command):
    assert scene.verdict(command) == "host"
    scene.env[name] = value
    assert scene.verdict(command) != "host"


def test_git_in_a_changed_repository_is_sandboxed_and_its_fetch_asks(scene):
    scene.view.distrust = "its config changed"
    assert scene.route("git status").reason == "its config changed"
    assert scene.verdict("git status") == "sandbox"
    assert "its config changed" in scene.route("git fetch").reason


def test_git_does_not_run_a_changed_hook_on_the_host(scene):
    scene.view.hooks = (".husky/post-index-change",)
    assert [scene.verdict(f"git {verb}") for verb in ("log", "status", "fetch")] == ["host", "sandbox", "ask"]


def test_a_remote_defined_by_a_planted_file_is_not_fetched_unasked(scene):
    scene.write(".git/remotes/upstream", "URL: ./src\n")
    assert scene.verdict("git fetch upstream") == "ask"


@pytest.mark.parametrize(
    ("shell", "listing"), [("bash", "compgen -v"), ("zsh", "zmodload zsh/zle; print -l ${(k)parameters}")]
)
def test_no_variable_that_may_be_set_is_evaluated_by_the_shell(scene, shell, listing):
    def run(command):
        return subprocess.run([shell, "-c", command], cwd=scene.project, env=scene.env, capture_output=True)

    names = run(listing).stdout.decode().split()
    assert "PATH" in names
    for name in names:
        for command in (f"x='PATH[$(touch ran)]'; {name}=x{rest}" for rest in (" ls", "; ls")):
            if scene.verdict(command) == "host":
                run(command)
                assert not (scene.project / "ran").exists(), command


@pytest.mark.parametrize(
    "command",
    [
        "gh pr view -R $(git rev-parse example.invalid/a/b)",
        "gh pr view https:/$(git merge-base a b)/example.invalid/a/b/pull/1",
        "gh pr view -R example.invalid/$(gh repo view --json nameWithOwner -q .nameWithOwner)",
        "gh repo view example.invalid/$(gh repo view --json nameWithOwner -q .nameWithOwner)",
    ],
)
def test_a_substitution_cannot_point_gh_at_another_server(shared, command):
    assert shared.verdict(command) == "ask"


def test_a_substitution_may_name_the_repository(shared):
    found = "REPO=$(gh repo view --json nameWithOwner -q .nameWithOwner)"
    assert shared.verdict(f'{found}; gh api "repos/$REPO/pulls"; gh pr list -R "$REPO"') == "host"


def test_dot_dot_is_not_entered_from_a_folder_that_the_shell_reached_by_a_link(scene):
    (scene.home / "short").symlink_to(scene.project / "src")
    assert scene.verdict("cd .. && cat .history", cwd="src") == "host"
    scene.env["PWD"] = str(scene.home / "short")
    assert scene.verdict("cd .. && cat .history", cwd="src") == "sandbox"
    assert scene.verdict('cd ."". && cat .history', cwd="src") == "sandbox"
    assert scene.verdict("cat ../README.md", cwd="src") == "host"


@pytest.mark.parametrize("name", [".gitconfig", "included"])
def test_a_login_that_git_would_add_to_a_remotes_address_is_not_printed(scene, name):
    scene.write("../.gitconfig", "[include]\npath = ~/included\n")
    assert scene.verdict("git remote -v") == scene.verdict("git ls-remote") == "host"
    scene.write(f"../{name}", '[url "https://me:pw@example.invalid/"]\ninsteadOf = https://example.invalid/')
    assert scene.verdict("git ls-remote") == "ask"
    assert scene.verdict("git remote -v") == scene.verdict("git remote get-url origin") == "sandbox"
    assert scene.verdict("git fetch") == "host"


def test_glab_asks_where_a_sandbox_could_have_chosen_its_server(scene):
    scene.view.distrust = "a remote changed"
    assert scene.verdict("glab mr list") == "ask"
    scene.view.distrust = None
    scene.write(".git/glab-cli/config.yml", "host: example.invalid\n")
    assert scene.verdict("glab mr list", cwd="src") == "ask"


@pytest.mark.parametrize(
    ("name", "text", "verdict"),
    [
        ("compose.yaml", "services:\n  web:\n    env_file:\n      - .env\n    image: app:${TAG}\n", "host"),
        ("compose.yaml", "services:\n  web:\n    env_file:\n      - .env\n      - ../.ssh/key\n", "ask"),
        ("compose.yaml", "services:\n  web:\n    env_file: .env\n      /../../.ssh/key\n", "ask"),
        ("docker-compose.override.yml", "include: [oci://example.invalid/x]\n", "ask"),
        ("compose.yml", '"\\x69nclude": [../x]\n', "ask"),
        ("compose.yml", "!!binary aW5jbHVkZQ==: [../x]\n", "ask"),
        ("compose.yml", "name: ${API_TOKEN}\n", "ask"),
        (".env", "COMPOSE_FILE=../.ssh/key\n", "ask"),
    ],
)
def test_compose_reads_on_the_host_only_if_its_files_lead_nowhere_else(scene, name, text, verdict):
    scene.env |= {"API_TOKEN": "dummy", "TAG": "1"}
    scene.write(name, text)
    assert scene.verdict("docker compose ps", cwd="src") == verdict
    assert scene.verdict("make; docker compose ps") == "ask"


def test_compose_files_above_a_linked_folder_count(scene):
    (scene.project / "docs/app").symlink_to("../src")
    assert scene.verdict("cd docs/app && docker compose ps") == "host"
    scene.write("docs/compose.yaml", "include: [../../x]\n")
    assert scene.verdict("cd docs/app && docker compose ps") == "ask"


@pytest.mark.parametrize(
    ("planted", "command"),
    [("[[", "CI=1 [[ a ]]"), ("python3", "gcloud config list"), ("uname", "gcloud config list")],
)
def test_a_planted_program_is_not_reached_indirectly(scene, planted, command):
    scene.env["PATH"] = f"{scene.write('bin/own-tool', mode=0o755).parent}:/usr/bin"
    assert scene.verdict(command) == "host"
    scene.write(f"bin/{planted}", mode=0o755)
    assert scene.verdict(command) != "host"


@pytest.mark.parametrize(
    ("link", "command"),
    [
        (".git/logs/refs/remotes/origin/main", "git fetch"),
        (".git/logs/refs/remotes/origin/hooks", "git fetch"),
        (".git/refs/remotes", "git fetch origin"),
        (".git/modules/lib/FETCH_HEAD", "git fetch"),
        (".git/worktrees/x/gitdir", "git worktree list"),
        (".git/worktrees/x/gitdir", "git branch -vv"),
        (".git/rebase-merge/done", "git status"),
        ("docs/folder", "git grep x docs"),
        (".git-blame-ignore-revs", "git blame README.md"),
        ("src/.ignore", "rg x src"),
        (".gitignore", "rg x src"),
        ("docs/.git/x/.ignore", "rg --hidden x docs"),
        (".git/info/exclude", "rg x src"),
        ("docs/.rgignore", "rg --files"),
    ],
)
def test_a_link_that_a_tool_would_follow_by_itself_ends_the_proof(scene, link, command):
    assert scene.verdict(command) == "host"
    path = scene.write(link)
    path.unlink()
    path.symlink_to(scene.write("../notes"))
    assert scene.verdict(command) != "host"


def test_an_allow_rule_does_not_settle_a_push_that_would_write_through_a_link(scene):
    assert scene.route("git push", allow=["git push:*"]).approved
    (scene.project / ".git/refs/remotes").symlink_to(scene.home)
    decision = scene.route("git push", allow=["git push:*"])
    assert not decision.approved and "would follow the link" in decision.reason


def test_a_pathspec_for_the_whole_repository_is_checked_from_its_top(scene):
    assert scene.verdict("git grep KEY", cwd="src") == "host"
    scene.write("src/:/x")
    assert scene.verdict("git grep KEY -- :/", cwd="src") == "sandbox"


def test_git_does_not_read_a_repository_above_the_workspace(scene):
    (scene.project / ".git").rename(scene.home / ".git")
    assert scene.verdict("git log -p") == "sandbox"


@pytest.mark.parametrize("part", ["HEAD", "objects", "refs"])
def test_a_git_folder_that_git_would_pass_over_is_not_taken_for_the_repository(scene, part):
    (scene.project / ".git" / part).rename(scene.project / "aside")
    assert scene.verdict("git log -p") == "sandbox"


def test_a_branch_name_is_no_server_and_no_remote(scene):
    scene.write(".git/HEAD", "ref: refs/heads/example.invalid/a/b\n")
    assert scene.verdict('gh pr list --head "$(git branch --show-current)"') == "host"
    assert scene.verdict('gh pr list -R "$(git branch --show-current)"') == "ask"
    assert scene.verdict("git fetch $(git branch --show-current) src") == "ask"
    assert scene.route('git push origin "$(git branch --show-current)"', allow=["git push:*"]).approved
    assert not scene.route('git push -u "$(git branch --show-current)"', allow=["git push:*"]).approved


@pytest.mark.parametrize(
    "command",
    [
        'gh api -X GET x -F "q=$(git merge-base a b)@README.md"',
        'gh api graphql -f "query=query a {x} muta$(git merge-base a b)tion b {x}" -f operationName=b',
        'gh api graphql -f "que$(git merge-base a b)ry=x"',
        "gh api graphql -F 'query={branch}'",
        "echo y | gcloud services list",
        "{ gcloud services list; } <<< y",
    ],
)
def test_a_read_with_a_login_cannot_be_turned_into_a_change(shared, command):
    assert shared.verdict(command) == "ask"
