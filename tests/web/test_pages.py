"""The page in real Chromium, over a real daemon and sandboxes."""

import contextlib
import os
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from sandgate import client
from tests.backends import places
from tests.network.servers import Web, free_port
from tests.web.serving import chromium, serving
from tests.world import wait_for

pytestmark = [pytest.mark.sandbox, pytest.mark.slow]
MARKUP = "<img src=x onerror=alert(1)>"
_SERVER = """
import contextlib, http.server, os, sys, threading, urllib.request
address = "127.0.0.1", int(sys.argv[1])
server = http.server.ThreadingHTTPServer(address, http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
print("up", flush=True)
input()
del os.environ["no_proxy"], os.environ["NO_PROXY"]
for port in sys.argv[2:]:
    with contextlib.suppress(OSError):
        urllib.request.urlopen(f"http://localhost:{port}/")
input()
os._exit(0)  # Python aborts if it shuts down while a thread is logging a request.
"""
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, contextlib.closing(chromium(playwright)) as made:
        yield made


@contextlib.contextmanager
def opened(browser, world, **options):
    """The test fails on a script error, or on anything that the content policy had to stop."""
    with serving(world, **options) as ui, contextlib.closing(browser.new_context()) as context:
        page, faults = context.new_page(), []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.goto(ui.link)
        expect(page.locator("nav")).to_be_visible()
        yield page, ui
        assert not faults


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def follow(within, name):
    within.get_by_role("link", name=name).first.click()


def says(page, text):
    expect(page.locator("main")).to_contain_text(text)


def prompt(world, text):
    event = {"hook_event_name": "UserPromptSubmit", "session_id": "conversation", "cwd": str(world.project)}
    assert world.send(event | {"prompt": text}).returncode == 0


def test_a_turn_appears_live_is_searched_shown_as_text_and_rewound(browser, world):
    world.commit({"a.py": "one = 1\n", "b.txt": "kept\n"})
    world.configure('[sandbox]\nhide = ["private"]\n')
    a, b, odd = (world.project / name for name in ("a.py", "b.txt", os.fsdecode(b"odd\xff")))
    odd.write_text("before")
    with opened(browser, world) as (page, ui):
        says(page, "No activity yet")
        assert ui.token not in page.url
        prompt(world, f"Tidy {MARKUP}")
        world.through_hook(f"echo 'two = \"{MARKUP}\u202e\"' >>a.py; rm b.txt; echo x >'{MARKUP}'")
        world.through_hook(
            "echo PLACE=$((6*7))here >.env; echo $((6*7))there >private; echo >$'odd\\xff'; exit 3"
        )
        expect(page.locator(".record")).to_have_count(2)
        expect(page.get_by_role("heading", name=f"Tidy {MARKUP}")).to_be_visible()
        page.keyboard.type("jjk")
        expect(page.locator("a.command").first).to_be_focused()
        page.keyboard.press("/")
        page.keyboard.type("B.TXT")
        expect(page.locator(".record")).to_contain_text(["exit 0"])
        expect(page.locator(".record")).to_have_count(1)
        page.get_by_label("Filter").select_option("failed")
        says(page, "Nothing matches")
        page.get_by_role("searchbox").fill("")
        expect(page.locator(".record")).to_contain_text(["exit 3"])

        follow(page, "Turn's diff")
        says(page, f'two = "{MARKUP}\\u202e"')
        says(page, "PLACE=***")
        says(page, "hidden by sandbox.hide")
        assert not re.search("42t?here", page.content()) and not page.locator("main img").count()
        assert page.locator(".plus .string").count()
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360

        follow(page, "Restore odd")
        says(page, "The plan")
        assert odd.read_text() == "\n"
        press(page, "Restore")
        says(page, "Done.")
        assert odd.read_text() == "before"

        follow(page, "Back to activity")
        follow(page, "Rewind")
        says(page, "bring back")
        a.write_text("mine\n")
        press(page, "Rewind")
        says(page, "nothing was done")
        expect(page.locator(".card.warn")).to_contain_text("a.py")
        assert not b.exists()
        press(page, "Rewind")
        says(page, "Done in part.")
        assert (a.read_text(), b.read_text()) == ("mine\n", "kept\n")
        follow(page, "Overwrite the conflicts")
        press(page, "Rewind and overwrite later changes")
        says(page, "Done.")
        assert a.read_text() == "one = 1\n"
        follow(page, "Take this back")
        press(page, "Undo")
        says(page, "Done.")
        assert a.read_text() == "mine\n"

        follow(page, "Back to activity")
        says(page, "sandgate rewind")
        client.shut_down(world.env)
        expect(page.locator("header")).to_contain_text("The daemon is not running")
        assert ui.stop() == 0
        expect(page.locator("#trouble")).to_contain_text("sandgate ui has stopped")
        assert not client.daemon_running(world.env)


def test_what_waits_is_settled_with_one_click(browser, world):
    hook = world.project / ".git/hooks/pre-commit"
    with contextlib.closing(Web()) as server, opened(browser, world) as (page, _):
        fetch, host = (
            f"curl -fsS http://localhost:{server.server_address[1]}/",
            f"localhost:{server.server_address[1]}",
        )
        page.keyboard.press("2")
        says(page, "Nothing is waiting")
        assert world.attempt(f"echo 'echo {MARKUP}' >{hook}; {fetch}").returncode
        for command in ("ssh one.example", "kubectl delete pod a"):
            assert world.hook(command, "codex").permission == "deny"
        expect(page.locator("nav .count")).to_have_text("4")
        says(page, f"+echo {MARKUP}")

        press(page.locator("section", has_text="ssh one.example"), "Approve once")
        says(page, "Approved for one use")
        assert [world.hook("ssh one.example", "codex").permission != "deny" for _ in "ab"] == [True, False]
        card = page.locator("section", has_text="kubectl delete pod a")
        card.get_by_role("textbox").fill("git pull")
        press(card, "Approve for this session")
        expect(card.locator(".error")).to_contain_text("does not start")
        card.get_by_role("textbox").fill("kubectl delete")
        page.keyboard.press("Enter")
        says(page, "until the session ends")
        assert world.hook("kubectl delete pod b", "codex").permission != "deny"
        press(page.locator("section", has_text="ssh one.example"), "Dismiss")
        says(page, "Dismissed")

        assert not hook.exists()
        press(page, "Apply on the host")
        says(page, "Applied")
        assert hook.read_text() == f"echo {MARKUP}\n"
        press(page, "For this project")
        says(page, "Nothing is waiting")
        assert "hello" in world.sh(fetch).stdout
        commands = [one for one in world.report("log") if one["kind"] == "command"]
        assert [(one["hosts"], one["refused"]) for one in commands] == [([], [host]), ([host], [])]
        page.keyboard.press("1")
        says(page, f"refused {host}")
        says(page, f"reached {host}")


def test_grants_and_sandboxes_are_managed_and_a_dev_server_gains_nothing(browser, world):
    world.configure("# my note\n[network]\nallow = []  # and another\n")
    (world.home / "data").mkdir()
    port, key = free_port(), "sk-dummy0123456789abcdefghij"
    with opened(browser, world, env={"OPENAI_API_KEY": key}) as (page, ui):
        follow(page, "Access")
        for field, bad, error, good in (
            ("host", "not a host", "Write it like", "example.org"),
            ("path", "~/missing", "does not exist", "~/data"),
            ("secret", key, "name alone", "OPENAI_API_KEY"),
            ("push", "a b", "a branch or a glob", "agent/*"),
        ):
            page.locator(f"#{field}").fill(bad)
            page.keyboard.press("Enter")
            expect(page.locator(f"#{field}-error")).to_contain_text(error)
            assert key not in page.content()
            page.locator(f"#{field}").fill(good)
            page.keyboard.press("Enter")
            expect(page.locator(f"#{field}-list")).to_contain_text(good.lstrip("~"))
        assert key not in page.content()
        assert 'allow = ["example.org"]  # and another' in world.folders.config_file.read_text()
        press(page, "Remove example.org")
        says(page, "Removed")
        assert {one["kind"] for one in world.report("allow", "--list")} == {"read", "secret", "push"}

        follow(page, "Sandboxes")
        says(page, "The local sandbox starts")
        options = "{method: 'POST', body: 'action=off', credentials: 'include', mode: 'no-cors'}"
        probe = f"fetch('{ui.origin}/view/sandboxes', {options})"
        world.write(
            world.project / "index.html", f"<script>{probe}.finally(() => document.title = 'sent')</script>"
        )
        world.sh(f"python3 -m http.server {port} >/dev/null 2>&1 &")
        says(page, f"http.server {port}")
        expect(page.get_by_role("link", name=f"localhost:{port}")).to_be_visible()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{port}/")
        expect(other).to_have_title("sent")
        assert other.evaluate("[document.cookie, localStorage.length]") == ["", 0]
        other.close()
        assert "enabled" not in world.folders.config_file.read_text()
        press(page, "Stop")
        says(page, "No sandbox is running")
        press(page, "Turn off")
        expect(page.locator("header")).to_contain_text("run unsandboxed")
        wait_for(lambda: world.hook("rm x").verdict == "host")
        assert world.folders.config_file.read_text().startswith("# my note\n")


def test_the_probe_tells_a_bad_key_from_a_bad_address(browser, tmp_path):
    with places.opened(tmp_path, "execd") as place:
        right = place.server.key
        with opened(browser, place) as (page, _):
            follow(page, "Sandboxes")
            says(page, "accepts the key")
            for address, answer in (
                ("ftp://x", "starts with https://"),
                (f"http://127.0.0.1:{free_port()}", "annot reach"),
            ):
                page.locator("#execd-url").fill(address)
                press(page, "Save and test")
                says(page, answer)
                assert page.locator("#execd-url-error").count() == (address == "ftp://x")
            place.server.key = "rotated"
            page.locator("#execd-url").fill(place.server.url)
            press(page, "Save and test")
            says(page, "refused the key")
            assert right not in page.content()
            place.server.key = right
            place.configure("[sandbox\n")
            follow(page, "Run the checks")
            says(page, "Fix: Correct the file")


@pytest.mark.parametrize("backend", ["local", "container"])
def test_a_running_server_shows_with_its_hosts_and_a_link_that_reaches_it(browser, tmp_path, backend):
    port = free_port()
    with places.opened(tmp_path, backend) as place, Web() as allowed, Web() as other:
        place.set(network={"allow": [f"localhost:{allowed.port}"]}, remote={"ports": [port]})
        place.write(place.project / "serve.py", _SERVER)
        command = f"python3 serve.py {port} {allowed.port} {other.port}"
        with place.begin(command) as server, opened(browser, place) as (page, _):
            row = page.locator(".record", has_text=command)
            expect(row).to_contain_text("running")
            server.stdin.write(b"\n")
            expect(row).to_contain_text(f"reached localhost:{allowed.port}")
            expect(row).to_contain_text(f"refused localhost:{other.port}")
            assert (len(allowed.seen), other.seen, server.poll()) == (1, [], None)
            follow(page, "Sandboxes")
            with page.expect_popup() as popup:
                follow(page, f"localhost:{port}")
            expect(popup.value.locator("body")).to_contain_text("serve.py")
            server.stdin.write(b"\n")
            page.bring_to_front()
            follow(page, "Activity")
            expect(row).to_contain_text(["exit 0"])
            expect(row).to_contain_text(f"refused localhost:{other.port}")
