from sandgate.config import Config
from sandgate.logins import registry_settings
from sandgate.policy import Policy
from sandgate.workspace.locate import Workspace


def test_the_public_registry_is_the_users_or_else_npms_own(world):
    policy = Policy("", Workspace(world.project), world.folders, Config(), world.env)
    default = world.run("npm", "config", "get", "registry").stdout.strip()
    assert registry_settings.npm_public(policy) + "/" == default
    world.write(world.home / ".npmrc", "registry=https://me:dummy@mirror.example.invalid/\n")
    assert registry_settings.npm_public(policy) == "https://mirror.example.invalid"
