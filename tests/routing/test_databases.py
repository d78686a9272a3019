import socket
import threading

import pytest


def test_a_client_runs_inside_only_for_an_allowed_port_and_with_its_password(scene):
    def verdict(command):
        return scene.verdict(command, network={"allow": ["localhost:5433", "localhost:6379", "db.invalid"]})

    inside = ["psql -h localhost -p 5433 -c 'select $a$x$a$'", "PGPORT=5433 pg_dump --host=127.0.0.1 app"]
    inside += ["psql postgres://me:pw@localhost:5433/app", "redis-cli get a", "mysql -h127.0.0.1 -P5433"]
    assert {verdict(command) for command in inside} == {"sandbox"}
    outside = [
        "psql -h localhost",
        "psql -p 5433",
        "psql -h db.invalid",
        'psql "$URL"',
        "mysql -hlocalhost -P5433",
    ]
    assert {verdict(command) for command in outside} == {"ask"}
    scene.write("../.pgpass")
    assert [verdict(command) for command in inside[:3]] == ["ask", "ask", "sandbox"]
    assert verdict(f"PGPASSWORD=pw {inside[0]}") == "sandbox"


def test_in_a_container_only_a_port_of_this_machine_is_reached_from_inside(scene):
    commands, network = (
        ("psql -h localhost", "psql -h db.invalid"),
        {"allow": ["localhost:5432", "db.invalid:5432"]},
    )
    assert [scene.verdict(one, network=network) for one in commands] == ["sandbox", "sandbox"]
    scene.view.shares_files = False
    assert [scene.verdict(one, network=network) for one in commands] == ["sandbox", "ask"]


@pytest.mark.slow
@pytest.mark.sandbox
def test_psql_reaches_the_allowed_port_and_the_first_use_says_that_undo_does_not(world):
    with socket.create_server(("127.0.0.1", 0)) as server:

        def refuse():
            for _ in "12":
                with server.accept()[0] as client:
                    client.recv(1000)
                    client.sendall(b"E\0\0\0\x15SFATAL\0Mreached\0\0")

        threading.Thread(target=refuse, daemon=True).start()
        port = server.getsockname()[1]
        command = f"PGSSLMODE=disable PGGSSENCMODE=disable psql -h 127.0.0.1 -p {port} -c 'select 1'"
        assert world.hook(command).permission == "ask"
        world.report("allow", f"localhost:{port}")
        assert world.hook(command).permission == "allow"
        first, second = (world.through_hook(command).stderr for _ in "12")
    assert "reached" in first and "undo does not reach" in first
    assert "reached" in second and "undo" not in second
