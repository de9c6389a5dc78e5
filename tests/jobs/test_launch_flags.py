"""What `launch --submit` refuses before it asks the scheduler anything."""

import pytest

from buildkit.errors import InputError
from buildkit.launch.options import LaunchOptions
from buildkit.pipeline.jobs.launch_job import LaunchFlags, LaunchSubmission, prepare_job
from buildkit.site.manifest import load_manifest


@pytest.mark.parametrize(
    ("site", "options", "flags", "message"),
    [
        ("vista", {"hosts": "a,b"}, {}, "the scheduler chooses the hosts"),
        ("vista", {}, {"time": "soon"}, "--time must be a time"),
        ("vista", {}, {"partition": "a b"}, "--partition must be"),
        ("vista", {}, {"time": "0:40", "requeues": 1}, "before its ranks could save"),
        ("local", {}, {}, "no scheduler to submit to"),
    ],
)
def test_bad_flags(tmp_path, site, options, flags, message):
    environ = {"BUILDKIT_HOME": str(tmp_path), "HOME": str(tmp_path), "PATH": str(tmp_path)}
    submission = LaunchSubmission(["--", "true"], LaunchFlags(overrides=[], exports=[]), **flags)
    wanted = LaunchOptions(dry_run=True, **options)
    with pytest.raises(InputError, match=message):
        prepare_job(load_manifest(site, environ), environ, wanted, submission)
