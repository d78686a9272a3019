"""`doctor`'s findings, and the one among them that tells whether the backend can be reached."""

import os

from sandgate.base.errors import SandgateError
from sandgate.config import files
from sandgate.installer import checks, findings, machine, provider_check
from sandgate.web import projects
from sandgate.web.visit import Page, Visit


def show(visit: Visit) -> Page:
    known = projects.listed(visit.folders)
    folder = known[0].root if known else visit.folders.home
    return Page("doctor", {"findings": list(checks.run(visit.folders, os.environ, folder)), "folder": folder})


def probe(visit: Visit) -> Page:
    config = files.load(visit.folders)
    try:
        if config.sandbox.backend != "local":
            found = list(provider_check.probe(visit.folders, config, os.environ))
        elif obstacle := machine.obstacle(os.environ, visit.folders):
            found = [findings.failed(f"the local sandbox cannot start: {obstacle.cause}", obstacle.fix)]
        else:
            found = [findings.ok("the local sandbox starts")]
    except SandgateError as error:
        found = [findings.from_message(error)]
    return Page("probe", {"findings": [(config.sandbox.backend, one) for one in found]})
