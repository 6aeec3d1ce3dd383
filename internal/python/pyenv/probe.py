# Prints facts about this interpreter. It runs under -I -S, so importing site reads no .pth file.
# Any Python must be able to parse it, to be told that it is too old.
import json
import os
import platform
import site
import sys
import sysconfig

facts: "dict[str, object]" = {
    "Executable": sys.executable,
    "Implementation": platform.python_implementation(),
    "Version": ".".join(map(str, sys.version_info[:3])),
}
if getattr(sys, "platlibdir", None):
    prefixes = [sys.base_prefix, sys.base_exec_prefix]
    stdlib = os.path.dirname(os.__file__)
    facts.update(
        Prefixes=prefixes,
        Sites=site.getsitepackages(prefixes),
        UserSite=site.getusersitepackages(),
        LibDirs=["lib", sys.platlibdir],
        LibName=os.path.basename(stdlib),
        Platform=sysconfig.get_platform(),
        WheelDirs=[
            sysconfig.get_config_var("WHEEL_PKG_DIR") or "",
            os.path.join(stdlib, "ensurepip", "_bundled"),
            "/usr/share/python-wheels",
        ],
    )
print(json.dumps(facts))
