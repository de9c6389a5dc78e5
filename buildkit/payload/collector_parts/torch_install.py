"""Collecting facts about the installed torch and the libraries that it loads."""

import hashlib
import json
import os
import re
import tempfile
from pathlib import Path
from typing import Any, Dict, List, Optional
from urllib.parse import unquote

from ..build_patterns import MPI_LIBRARY
from ..text import first_lines, first_match, read_text
from .build_files import add_record
from .collection import Collection
from .logs import LOG_BLOCK

#: Text in a libmpi that tells which MPI it is. The most specific comes first.
_MPI_MARKS = ("CRAY MPICH v", "Intel(R) MPI L", "MVAPICH V", "MVAPICH2 V", "MPICH V", "Open MPI v")
#: This runs in the user's Python. It saves each fact at once, as the import may crash or hang.
_PROBE = r"""
import faulthandler, glob, importlib.machinery, importlib.util, json, os, platform, sys, traceback
faulthandler.enable()

def report(**facts):
    with open(sys.argv[1], "a") as file:
        file.write(json.dumps(facts) + "\n")

def located(name):
    try:
        spec = importlib.util.find_spec(name)
    except ImportError:  # A hook refuses it, and the import below will say why.
        spec = importlib.machinery.PathFinder.find_spec(name)
    return spec.origin if spec and spec.has_location else None

def loaded():
    with open("/proc/self/maps", "rb") as maps:
        return sorted({os.fsdecode(l[l.index(b"/"):-1]) for l in maps if b"/lib" in l})

records = [sorted(glob.glob(glob.escape(folder) + "/*-info")) for folder in sys.path if folder]
report(python_version=platform.python_version(), prefix=sys.prefix, records=sum(records, []))
report(file=located("torch"), backend=located("torch_mpi_backend"))
try:
    import torch, torch.distributed as dist
    report(version=str(torch.__version__), mpi=dist.is_available() and dist.is_mpi_available())
except BaseException as error:
    traceback.print_exc()
    report(error="%s: %s" % (type(error).__name__, error))
    sys.exit(1)
report(loaded=loaded())
for question in (
    lambda: report(config=torch.__config__.show()),
    lambda: report(archs=(torch._C._cuda_getArchFlags() or "").split()),
    lambda: report(env=importlib.import_module("torch.utils.collect_env").get_pretty_env_info()),
):
    try:
        question()
    except Exception:
        pass
"""


def add_torch(collection: Collection, python: str) -> Optional[Path]:
    """Describes the torch in `python`. Returns the folder that it was built in, if known."""
    facts: Dict[str, Any] = {"python": python}
    with tempfile.TemporaryDirectory() as empty:  # So that no ./torch shadows the install.
        result = collection.capture([python, "-B", "-c", _PROBE, "facts"], cwd=empty)
        for line in read_text(Path(empty, "facts")).split("\n")[:-1]:
            facts.update(json.loads(line))
    collection.index["torch"] = facts
    output = first_lines(result.stdout + result.stderr, LOG_BLOCK)
    if "mpi" not in facts and "error" not in facts and result.status is not None:
        facts["error"] = f"Python ended with status {result.status}."
    if output.strip():
        collection.add("logs/import-torch.log", output, "what `import torch` printed")
    config, report = facts.pop("config", ""), facts.pop("env", "")
    if config or report:
        collection.add("torch.txt", config + "\n" + report, "torch's settings, and collect_env")
    settings = re.findall(
        r"(\w+)=(.*?),(?= \w+=|\s*$)", first_match(r"Build settings:(.*)", config)
    )
    facts["settings"] = {name: value.strip() for name, value in settings}
    _read_package_metadata(facts, facts.pop("records", []))
    backend, loaded = facts.pop("backend", None), facts.pop("loaded", [])
    overlay = read_text(Path(facts.get("prefix", "/"), "buildkit-overlay.json"))
    facts["is_on_build"] = bool(overlay)
    if not facts.get("file"):
        return None
    package = Path(facts["file"]).parent
    stamp = read_text(package / "version.py")
    stamps = {"version": "__version__", "commit": "git_version", "cuda": "cuda", "hip": "hip"}
    for key, name in stamps.items():
        stamped = first_match(rf"""^{name}\b[^=\n]*= *["'](.*)["']""", stamp)
        facts[key] = facts.get(key) or stamped or None
    facts["version"] = facts["version"] or facts["packages"].get("torch")
    own = list(package.glob("lib/libtorch*.so"))
    own += Path(backend).parent.glob("*.so") if backend else ()
    _add_libraries(collection, facts, sorted(own), loaded)
    if collection.index.get("attempt", {}).get("build"):
        return None  # The record of the site's build is in the bundle already.
    homes = [Path(json.loads(overlay)["prefix"] if overlay else facts["prefix"]), *package.parents]
    for record in (folder / "record.json" for folder in homes):
        if '"buildkit-record"' in read_text(record)[:100]:
            return add_record(collection, record)
    origin = unquote(re.sub("^file://", "", facts.get("origin") or ""))
    folders = [package.parent, Path(origin), Path(origin).parent.parent]
    return next((f for f in folders if f.is_absolute() and (f / "version.txt").is_file()), None)


def _read_package_metadata(facts: Dict[str, Any], records: List[str]) -> None:
    packages = facts["packages"] = {}
    for record in map(Path, records):
        files = (record / "METADATA", record / "PKG-INFO", record)
        metadata = next(filter(None, map(read_text, files)), "")
        name = re.sub(r"[-_.]+", "-", first_match(r"^Name:(.*)", metadata)).lower()
        if name and name not in packages:  # The first on sys.path is the one that is imported.
            packages[name] = first_match(r"^Version:(.*)", metadata)
            if name == "torch":
                facts["installer"] = read_text(record / "INSTALLER").strip() or None
                facts["origin"] = (
                    first_match(r'"url": *"(.*?)"', read_text(record / "direct_url.json")) or None
                )


def _add_libraries(
    collection: Collection, facts: Dict[str, Any], own: List[Path], loaded: List[str]
) -> None:
    commands = [[*tool, str(file)] for tool in (["ldd"], ["readelf", "-d"]) for file in own]
    output = "\n".join(collection.report("libraries.txt", "what torch's libraries load", *commands))
    beside = {file.name for library in own for file in library.parent.iterdir()}
    found: Dict[str, Optional[str]] = {}
    for name, file in re.findall(r"^\s*(\S+) => (not found|/.*(?= \(0x))", output, re.M):
        if name not in beside and not found.get(name):
            found[name] = None if file == "not found" else os.path.realpath(file)
    for file in loaded:  # The libraries that the import really loaded override ldd's answer.
        name = first_match(r"/(lib[^/]*?\.so(?:\.\d+)?)[^/]*$", file)
        if name and Path(file).name not in beside and file not in found.values():
            found[name] = file
    facts["libraries"] = found
    paths = ":".join(re.findall(r"Library r(?:un)?path: \[(.*)\]", output)).split(":")
    facts["run_paths"] = sorted({path for path in paths if path.startswith("/")})
    mpi = next((file for name, file in found.items() if file and MPI_LIBRARY.match(name)), None)
    if mpi and Path(mpi).is_file():
        data = Path(mpi).read_bytes()
        name = next((mark[:-2] for mark in _MPI_MARKS if mark.encode() in data), "")
        facts["libmpi"] = {"file": mpi, "name": name, "sha256": hashlib.sha256(data).hexdigest()}
