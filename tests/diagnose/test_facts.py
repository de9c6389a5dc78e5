"""The facts of a bundle or a record, for and against what a log suggests."""

import pytest

from buildkit.support.bundle import open_bundle
from buildkit.support.diagnosis import report_on_bundle
from tests.diagnose.logs import DATA
from tests.support.archives import write_bundle

LIBMPI = {"file": "/apps/ompi/lib/libmpi.so.40.1", "name": "Open MPI", "sha256": "0"}
TORCH = {"python": "/env/bin/python", "file": "/env/torch/__init__.py", "libmpi": LIBMPI}
SAME_MPI = {"torch": TORCH | {"mpi": True}, "linked_mpi": LIBMPI["file"]}
NO_CMAKELISTS = (
    "CMake Error at a.cmake:1 (add_subdirectory):\n  does not contain a CMakeLists.txt file"
)
HANG = (DATA / "field/08-jit-lock-hang.log").read_text()


@pytest.mark.parametrize(
    ("log", "facts", "outcome", "findings"),
    [
        ("-- Not compiling with MPI", {}, "unknown", [("mpi-not-found", "medium")]),
        ("-- Not compiling with MPI", SAME_MPI, "unknown", []),
        (NO_CMAKELISTS, {}, "failed", [("submodules-missing", "medium")]),
        (NO_CMAKELISTS, {"source": {"path": "/s"}}, "failed", [("unknown", "none")]),
        (
            NO_CMAKELISTS,
            {"source": {"path": "/s", "empty_submodules": ["gloo"]}},
            "failed",
            [("submodules-missing", "confirmed")],
        ),
        # The job may have had other modules than the shell that made the bundle.
        (
            "ImportError: a.so: undefined symbol: ompi_mpi_int",
            SAME_MPI,
            "failed",
            [("wrong-libmpi-at-runtime", "high")],
        ),
        (HANG, {"job_state": "TIMEOUT"}, "hung", [("stale-extension-lock", "medium")]),
        ("step 3", {"job_state": "TIMEOUT"}, "cut off", [("time-limit", "confirmed")]),
        ("step 3", {"job_state": "COMPLETED"}, "succeeded", []),
    ],
)
def test_a_bundles_facts_confirm_or_drop_a_finding(tmp_path, log, facts, outcome, findings):
    with open_bundle(write_bundle(tmp_path / "b.tgz", {"logs/a.log": log}, **facts)) as bundle:
        report = report_on_bundle(bundle)
    assert report.outcome == outcome
    assert [(finding.cause, finding.confidence) for finding in report.findings] == findings


def test_the_record_of_a_cpu_build_rules_out_a_gpu_cause(kit, manifest):
    kit.site(manifest)
    kit.build()
    log = DATA / "cases/04-segv-device-buffer.log"
    alone = kit.run("diagnose", "--log", log).stdout
    assert alone.startswith("The run failed.")
    assert "mpi-not-gpu-aware" in alone
    assert "confidence: medium" in alone
    report = kit.run("diagnose", "--log", log, "--site", "test", "--json").json
    assert report["outcome"] == "failed"
    assert [finding["cause"] for finding in report["findings"]] == ["unknown"]
    assert "The build is for the CPU." in report["findings"][0]["explanation"]
