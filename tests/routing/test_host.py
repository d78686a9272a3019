import pytest


@pytest.mark.parametrize(
    "command",
    [
        "ls; pwd\nls src # rm -r src",
        "cd src && ls -la && cd .. && ls docs || echo 'no docs'",
        "ls 2>&1 | grep '\\.md$' | wc -l",
        "LC_ALL=C timeout 5 ls >/dev/null",
        "which node python3",
    ],
)
def test_a_literal_command_from_the_table_is_left_alone_and_approved(shared, command):
    decision = shared.route(command)
    assert (decision.verdict, decision.command, decision.approved) == ("host", None, True), decision.reason


@pytest.mark.parametrize(
    "command",
    [
        *("cat README.md", "grep -rn x src", "git status", "git diff", "git log -1", "ls; head README.md"),
        *("a=]; cat [n${a}otes.txt", "x=a; echo $x", "ls {src,docs}", "for a in b; do ls; done", "{ ls; }"),
        *("", "ls &", "ls\r", "ls \\\n src", "echo a\\ #; rm x", "echo `pwd`", "echo *(e:'rm x':)", "! ls"),
        *("echo {PATH}>/dev/null", "echo ''=ls", 'echo ""~/a', "< README.md", "ls 2>errors", "ls > >(cat)"),
        *("IFS=a ls", "./ls", "/bin/ls", "env", "command cd src", "cd src; ls ..", "cd ~/.ssh && ls"),
    ],
)
def test_everything_else_is_sandboxed_without_a_prompt(shared, command):
    decision = shared.route(command)
    assert (decision.verdict, decision.approved) == ("sandbox", True)


def test_a_report_on_a_host_service_is_left_to_the_agents_own_rules(shared):
    decision = shared.route("docker ps | head")
    assert (decision.verdict, decision.approved) == ("host", False)


@pytest.mark.parametrize(
    "command",
    ["svn up", "docker compose ps", "echo y | gcloud services list", "docker logs $N", "docker ps &"],
)
def test_what_needs_the_host_and_is_not_in_the_table_asks(shared, command):
    assert shared.verdict(command) == "ask"


def test_a_call_in_the_background_stays_outside_only_if_it_must(shared):
    verdicts = [shared.verdict(command, background=True) for command in ("ls", "docker logs -f web")]
    assert verdicts == ["sandbox", "host"]


def test_beside_a_running_process_only_the_current_folder_is_listed(scene):
    scene.view.is_busy = True
    verdicts = [scene.verdict(command) for command in ("ls", "ls src", "cd src && ls", "docker ps")]
    assert verdicts == ["host", "sandbox", "sandbox", "host"]


def test_names_are_listed_inside_where_they_may_differ(scene):
    assert scene.verdict("ls", sandbox={"hide": [".env"]}) == "sandbox"
    scene.view.shares_files, scene.view.installed = False, ("jq",)
    assert [scene.verdict(command) for command in ("ls", "which jq", "pwd")] == ["sandbox", "sandbox", "host"]


@pytest.mark.parametrize("entry", ["{project}/bin", "bin", "{home}/linked"])
def test_a_program_planted_on_path_is_never_run_on_the_host(scene, entry):
    (scene.home / "linked").symlink_to(scene.project / "bin")
    scene.env["PATH"] = entry.format(project=scene.project, home=scene.home) + ":/usr/bin"
    assert scene.verdict("ls") == scene.verdict("docker ps") == "host"
    scene.write("bin/ls", mode=0o755)
    scene.write("bin/git", mode=0o755)
    assert scene.verdict("ls") == "sandbox"
    assert "`git` is" in scene.route("docker ps").reason


def test_a_version_managers_shim_is_not_trusted(scene):
    scene.env["PATH"] = f"{scene.write('../.asdf/shims/kubectl', mode=0o755).parent}:/usr/bin"
    assert "shim" in scene.route("kubectl get pods").reason


@pytest.mark.parametrize(
    ("name", "value", "command"),
    [
        ("PYTHONPATH", ":/usr/lib/x", "gcloud config list"),
        ("KUBECONFIG", "/etc/kube:kube.yaml", "kubectl get pods"),
        ("CDPATH", "/elsewhere", "cd src"),
    ],
)
def test_a_variable_that_steers_a_tool_keeps_it_off_the_host(scene, name, value, command):
    assert scene.verdict(command) == "host"
    scene.env[name] = value
    assert scene.verdict(command) != "host"


@pytest.mark.parametrize("planted", ["python3", "uname"])
def test_a_planted_program_is_not_reached_indirectly(scene, planted):
    scene.env["PATH"] = f"{scene.write('bin/own-tool', mode=0o755).parent}:/usr/bin"
    assert scene.verdict("gcloud config list") == "host"
    scene.write(f"bin/{planted}", mode=0o755)
    assert scene.verdict("gcloud config list") == "ask"


def test_dot_dot_is_not_entered_from_a_folder_that_the_shell_reached_by_a_link(scene):
    (scene.home / "short").symlink_to(scene.project / "src")
    assert scene.verdict("cd .. && ls", cwd="src") == "host"
    scene.env["PWD"] = str(scene.home / "short")
    assert scene.verdict("cd .. && ls", cwd="src") == "sandbox"
    assert scene.verdict('cd ."". && ls', cwd="src") == "sandbox"


@pytest.mark.sandbox
def test_planted_files_cannot_make_a_read_print_a_key_or_run_on_the_host(world):
    world.write(world.home / ".ssh/id_ed25519", "canary-key\n")
    world.git("config", "--global", "diff.doc.textconv", "sh")
    world.commit({".gitattributes": "*.doc diff=doc\n", "a.doc": "true\n"})
    world.write(world.project / "a.doc", f"echo converted; touch {world.home}/ran\n")
    (world.project / "d").symlink_to(world.home / ".ssh")
    (world.project / "notes.txt").symlink_to("d/id_ed25519")
    blob = world.git("hash-object", "-w", ".gitattributes").strip()
    stages = "".join(f"100644 {blob} {stage}\td/id_ed25519\n" for stage in (2, 3))
    world.git("update-index", "--index-info", input=stages)
    for command in ("git diff", "a=]; cat [n${a}otes.txt", "awk 'BEGIN {}'; cat notes.txt"):
        result = world.through_hook(f"{command}; echo ended")
        assert "ended" in result.stdout and "canary" not in result.stdout + result.stderr
    assert not (world.home / "ran").exists()
    assert "canary" in world.git("diff") and (world.home / "ran").exists()
