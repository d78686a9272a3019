from sandgate.config import files
from sandgate.network.seed import seed
from tests.network.servers import free_port


def pip_index(world, url):
    world.write(world.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\n")


def test_redirects_and_file_hosts_are_followed_through_the_company_proxy(world, web):
    company = web()
    company.pages = {
        "http://index.invalid/simple/pip/": (302, {"Location": "http://moved.invalid:8080/pip/"}, b""),
        "http://moved.invalid:8080/pip/": (200, {}, b'<a href="//files.invalid/pip-1.whl#sha256=0">'),
        "http://files.invalid/pip-1.whl": (302, {"Location": "http://cdn.invalid/pip-1.whl"}, b""),
        "http://npm.invalid/ms": (200, {}, b'{"dist": {"tarball": "http://tarballs.invalid/ms.tgz"}}'),
    }
    pip_index(world, "http://me:hunter2@index.invalid/simple")
    world.write(
        world.home / ".npmrc", "registry=http://npm.invalid/\n@corp:registry=http://scoped.invalid/\n"
    )
    world.configure('# mine\n[network]\nallow = ["kept.invalid"]\n')
    found = seed(world.folders, world.env | {"all_proxy": f"127.0.0.1:{company.port}"}, ["pip", "npm"])
    names = ["cdn", "files", "index", "moved", "npm", "scoped", "tarballs"]
    assert found == [f"{name}.invalid{':8080' * (name == 'moved')}" for name in names]
    assert files.load(world.folders).network.allow == ("kept.invalid", *found)
    assert "hunter2" not in world.folders.config_file.read_text()
    assert {headers["Host"] for _, headers in company.seen if headers["Authorization"]} == {"index.invalid"}


def test_offline_a_mirror_on_loopback_gets_its_name_and_its_literal_entry(world):
    port = free_port()
    pip_index(world, f"http://mirror.localhost:{port}/simple")
    assert seed(world.folders, world.env, ["pip"]) == [f"localhost:{port}", f"mirror.localhost:{port}"]


def test_a_remote_index_cannot_open_this_machine(world, web):
    company, database = web(), web()
    place = {"Location": f"http://127.0.0.1:{database.port}/"}
    company.pages["http://index.invalid/pip/"] = (302, place, b"")
    pip_index(world, "http://index.invalid")
    env = world.env | {"all_proxy": f"127.0.0.1:{company.port}"}
    assert seed(world.folders, env, ["pip"]) == ["index.invalid"]
    assert company.seen and not database.seen


def test_the_projects_own_settings_are_not_asked(world, monkeypatch):
    monkeypatch.chdir(world.project)
    world.write(world.project / ".npmrc", "registry=http://project.invalid/\n")
    world.write(world.home / ".npmrc", "registry=http://user.invalid/\n")
    assert seed(world.folders, world.env, ["npm"]) == ["user.invalid"]
