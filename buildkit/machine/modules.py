"""Loading Lmod or Environment Modules as a fresh login would, and capturing the result."""

import re
import shlex
from collections.abc import Mapping, Sequence

from buildkit.errors import PreflightError
from buildkit.machine.environment import (
    SYSTEM_PATH,
    Environment,
    is_pass_through,
    join_paths,
    pass_through,
)
from buildkit.process import Completed, Runner

_TIMEOUT_SECONDS = 180
_NO_MODULE_SYSTEM = 90

#: Defines `module` in a shell that lacks it, such as cron's. POSIX sh.
FIND_MODULE_COMMAND = """\
for buildkit_init in "${MODULESHOME:-/nonexistent}/init/sh" /usr/share/lmod/lmod/init/sh \\
    /opt/apps/lmod/lmod/init/sh /opt/cray/pe/lmod/lmod/init/sh \\
    /usr/share/modules/init/sh /usr/share/Modules/init/sh; do
    if ! command -v module >/dev/null && [ -r "$buildkit_init" ]; then . "$buildkit_init"; fi
done
unset buildkit_init
"""

# The script reads /etc/profile for the site's default modules, but no start-up file of the user's.
# A first snapshot, with all modules purged, separates the login's variables from the modules'.
_SCRIPT = f"""\
exec 3>&1 1>&2
buildkit_home=${{MODULESHOME:-}} buildkit_path=${{MODULEPATH:-}}
unset MODULESHOME MODULEPATH
[ ! -r /etc/profile ] || . /etc/profile >/dev/null 2>&1 3>&-
if [ -r "$buildkit_home/init/sh" ] && ! [ "$buildkit_home" -ef "${{MODULESHOME:-}}" ]; then
    unset -f module
    MODULESHOME=$buildkit_home
fi
{FIND_MODULE_COMMAND}
command -v module >/dev/null || exit {_NO_MODULE_SYSTEM}
[ -z "$buildkit_path" ] || export MODULEPATH=${{MODULEPATH:+$MODULEPATH:}}$buildkit_path
( [ -z "${{LOADEDMODULES:-}}" ] || module --force purge >/dev/null 2>&1; env -0 >&3 )
printf '\\0' >&3
"""

#: The module systems' and the shell's own bookkeeping.
_BOOKKEEPING = re.compile(
    r"_|SHLVL|(OLD)?PWD|BASH_.*|ENV|FPATH|MANPATH|INFOPATH|_ModuleTable.*|_LMFILES_.*"
    r"|_*LMOD_.*|_*MODULES.*|.*_modshare|BUILDKIT_.*"
)
#: Modules add entries to these, so a different value in the user's shell is not an override.
_LISTS = re.compile(r"[A-Z]*PATH|\w*(LIBRARY|INCLUDE|PREFIX|CONFIG)_PATH|LOADEDMODULES")


def load_modules(commands: Sequence[str], environ: Mapping[str, str]) -> Environment:
    """Runs commands such as `load gcc/13`. What the user has loaded plays no part."""
    if not commands:
        return Environment(environ)
    done = _run(commands, "env -0 >&3", environ)
    if done.status == _NO_MODULE_SYSTEM:
        raise PreflightError(
            "The manifest lists modules, but this machine has no `module` command.",
            fix="Run this on the cluster, or set MODULESHOME to Lmod's or Environment Modules' "
            "folder. To build without modules, add --set 'modules=[]'.",
        )
    before, _, after = done.stdout.partition("\0\0")
    if not done.ok:
        raise _load_error(done, commands, environ)
    login, loaded = _parse(before), _parse(after)
    changed = {
        name: value
        for name, value in loaded.items()
        if (name == "PATH" or login.get(name) != value) and not is_pass_through(name)
    }
    if cray := cray_library_path(changed):
        name = "LD_LIBRARY_PATH"
        changed[name] = join_paths(cray[name], changed.get(name))
    exported = _exported_by_hand(changed, environ)
    return Environment(environ, from_modules=changed, from_login=login, exported=exported)


def cray_library_path(variables: Mapping[str, str]) -> dict[str, str]:
    """What must go in front of LD_LIBRARY_PATH on a Cray, given the modules' variables.

    Cray's modules leave that path alone. Without it, the loader takes the system's default
    version of each library, and not the version whose module is loaded.
    """
    folders = variables.get("CRAY_LD_LIBRARY_PATH")
    return {"LD_LIBRARY_PATH": folders} if folders else {}


def _exported_by_hand(from_site: Mapping[str, str], environ: Mapping[str, str]) -> frozenset[str]:
    """Returns the variables that the user set by hand to differ from the site's modules.

    A value from a module loaded in the user's shell does not count, because builds ignore those
    modules. They are loaded again here to find out which values they set.
    """
    differing = {
        name
        for name, value in from_site.items()
        if environ.get(name) and environ[name] != value and not _LISTS.fullmatch(name)
    }
    if differing and (loaded := environ.get("LOADEDMODULES")):
        loads = "".join(f"module load {shlex.quote(name)}\n" for name in loaded.split(":"))
        done = _run([], loads + "env -0 >&3", environ)
        from_shell = _parse(done.stdout.partition("\0\0")[2])
        differing = {name for name in differing if from_shell.get(name) != environ[name]}
    return frozenset(differing)


def module_versions(name: str, commands: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    """The site's modules called `name`, oldest first, such as `["cuda/12.4", "cuda/12.6"]`.

    `commands` run first, because a hierarchy offers a module only once its compiler is loaded.
    The list is empty if they fail, or if there is no module system.
    """
    return _listed("avail", name, commands, environ)


def _listed(verb: str, name: str, commands: Sequence[str], environ: Mapping[str, str]) -> list[str]:
    # Given a name with a single version, spider would describe it instead of listing it.
    question = f"module -t {verb} {shlex.quote(name) if verb == 'avail' else ''} >&3 2>&3"
    done = _run(commands, question, environ)
    listing = done.stdout.partition("\0\0")[2]
    found = set(re.findall(rf"^{re.escape(name)}/[^\s(<]*[^\s(</](?=[\s(<]|$)", listing, re.M))
    return sorted(found, key=lambda module: re.sub(r"\d+", lambda n: n[0].zfill(12), module))


def _run(commands: Sequence[str], last_line: str, environ: Mapping[str, str]) -> Completed:
    steps = [
        f"module {command} || {{ printf '\\0%s' {number} >&3; exit 1; }}"
        for number, command in enumerate(shlex.join(shlex.split(c)) for c in commands)
    ]
    start = {**pass_through(environ), "PATH": SYSTEM_PATH}
    start["MODULESHOME"] = environ.get("MODULESHOME", "")
    script = "\n".join([_SCRIPT, *steps, last_line])
    return Runner(start).capture(
        ["bash", "--norc", "-c", script], timeout=_TIMEOUT_SECONDS, check=False
    )


def _load_error(
    done: Completed, commands: Sequence[str], environ: Mapping[str, str]
) -> PreflightError:
    output = " ".join(done.stderr.split())[-600:] or done.ending
    fix = "See what this machine has with `module avail` or `module spider`, and correct "
    fix += "`modules` in the manifest."
    if not (number := done.stdout.rpartition("\0")[2]).isdigit():
        return PreflightError(f"`module` failed: {output}", fix=fix)
    earlier, command = commands[: int(number)], commands[int(number)]
    verb, *modules = shlex.split(command)
    for module in {"load": modules, "swap": modules[-1:]}.get(verb, []):
        name = module.partition("/")[0]
        offered = module_versions(name, earlier, environ)
        if any(f"{version}/".startswith(f"{module}/") for version in offered):
            continue  # The module exists, so the module system's own error is the best explanation.
        if offered:
            fix = f"This machine has {', '.join(offered)}. Put one of them in `modules`."
        elif hidden := _listed("spider", name, earlier, environ):
            fix = (
                f"This machine has {', '.join(hidden)}, but other modules must be loaded first. "
                f"`module spider {hidden[-1]}` names those; put them earlier in `modules`."
            )
    return PreflightError(f"`module {command}` failed: {output}", fix=fix)


def _parse(listing: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in listing.split("\0") if entry)
    return {name: value for name, _, value in pairs if not _BOOKKEEPING.fullmatch(name)}
