"""Runs the pip in the folder or wheel argv[1], with nothing else from there importable.

"settings" as the only other argument prints the index that pip would use.
"""

import importlib
import importlib.machinery
import importlib.util
import json
import runpy
import sys
import traceback
import urllib.parse

# These look at the system or fetch the operator's credentials.
MAY_START_PROGRAMS = (
    "platform",
    "pip._vendor.distro",
    "pip._vendor.packaging",
    "pip._internal.network.auth",
)
STARTS_PROGRAM = {
    "subprocess.Popen",
    "os.exec",
    "os.posix_spawn",
    "os.spawn",
    "os.system",
}


def refuse_builds(event: str, _arguments: tuple[object, ...]) -> None:
    # Despite --only-binary, pip builds a source archive that a wheel requires by URL.
    if event in STARTS_PROGRAM:
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe()))
        if not any(caller.startswith(MAY_START_PROGRAMS) for caller in callers):
            raise PermissionError("Cellar builds nothing from source")


def load_pip(location: str) -> None:
    spec = importlib.machinery.PathFinder.find_spec("pip", [location])
    if spec is None or spec.loader is None:
        sys.exit(f"no pip in {location}")
    sys.modules["pip"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["pip"])


def with_netrc_credentials(url: str) -> str:
    parts = urllib.parse.urlsplit(url)
    login = importlib.import_module("pip._vendor.requests.utils").get_netrc_auth(url)
    if not login or "@" in parts.netloc:
        return url
    userinfo = ":".join(urllib.parse.quote(word or "", safe="") for word in login)
    return parts._replace(netloc=f"{userinfo}@{parts.netloc}").geturl()


def print_settings() -> None:
    # "pip config" shows neither the default nor which of several sources wins.
    commands = importlib.import_module("pip._internal.commands")
    try:
        options, _ = commands.create_command("install").parse_args([])
    except importlib.import_module("pip._internal.exceptions").PipError as error:
        sys.exit(str(error))
    urls = [] if options.no_index else [options.index_url, *options.extra_index_urls]
    settings = {
        "URLs": [with_netrc_credentials(url) for url in urls],
        "CABundle": options.cert,
        "TrustedHosts": options.trusted_hosts,
        "FindLinks": options.find_links,
    }
    print(json.dumps(settings))


load_pip(sys.argv.pop(1))
sys.addaudithook(refuse_builds)
if sys.argv[1:] == ["settings"]:
    print_settings()
else:
    runpy.run_module("pip", run_name="__main__", alter_sys=True)
