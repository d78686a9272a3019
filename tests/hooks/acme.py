"""A made-up agent, whose protocol and files are like no other's. A test adds it to a copy of the package."""

import json

from sandgate.hooks import files
from sandgate.hooks.files import Element, JsonEntries, JsonMember
from sandgate.hooks.protocol import Answer, HookEvent, take, take_folder
from sandgate.hooks.settings import Settings, SettingsSource
from sandgate.policy.agent_files import AgentFiles

TITLE = "Acme"
PROGRAMS = ("acme",)
REWRITE_APPROVES = False
SHOWS_STDERR = False
OTHERS_RUN_ITS_HOOKS = False
READS_BOM = False
NEXT_STEP = ""

status_file = files.no_status_file


def recognise(payload, caller):
    return "proof" if "acme" in payload else None


def read(payload, caller):
    cwd = take_folder(payload, "in", caller.cwd)
    return HookEvent("shell", take(payload, "chat", str), cwd, cwd, command=take(payload, "acme", str))


def answer(event, answer):
    return {"may": answer.permission, "why": answer.reason, "run": answer.command}


def tell(event, notice):
    return None


def sources(event, caller):
    return [SettingsSource(f"{caller.home}/.acme/never.json", lambda text: Settings(tuple(json.loads(text))))]


def own_files(payload, event, caller):
    return AgentFiles(extensions=(caller.home / ".acme/skills",))


def folder(env, home):
    return home / ".acme"


def hook_files(site, folders):
    file = (site.project / ".acme" if site.project else site.folder) / "acme.json"
    hook = {"command": files.hook_command(site, folders, file)}
    return [JsonEntries(file, [Element(("before",), hook, files.is_our_hook)])]


def mcp_file(site, folders):
    entry = JsonMember((files.MCP_NAME,), files.mcp_server(folders))
    return JsonEntries(site.folder / "servers.json", [entry])


def sample_call(command, cwd, conversation):
    return {"acme": command, "in": str(cwd), "chat": conversation}


def read_answer(output):
    return Answer(output.get("may"), output.get("why", ""), output.get("run"))


def problems(site, inspector):
    return inspector.switches([site.folder / "options.json"], {"hooks": False})
