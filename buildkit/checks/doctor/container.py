"""Whether the site's launcher can start the MPI inside an image."""

from buildkit.checks.doctor.context import CheckContext, rank_runner
from buildkit.checks.doctor.probes import scratch
from buildkit.checks.doctor.verdict import Verdict, not_tested
from buildkit.launch.containers import find_container
from buildkit.launch.folder import LaunchFolder
from buildkit.launch.images import inspect_image, judge_mpi_inside
from buildkit.store.builds import Builds


def container(ctx: CheckContext) -> Verdict | None:
    if not ctx.image:
        return None
    environment, build = ctx.host_probe.environment, Builds(ctx.layout).current()
    # As in a launch, the user's settings for Apptainer count.
    runner = rank_runner(ctx)
    runner = runner.with_env({**environment.environ, **runner.env}).with_cwd(scratch(ctx))
    vendor, binds = ctx.site.gpu.vendor, ctx.site.launch.binds
    found = find_container(ctx.image, vendor, binds, environment, dry_run=False)
    found = found.binding([scratch(ctx)])
    _, inside = inspect_image(found, build, LaunchFolder(scratch(ctx)), runner)
    if not inside:
        raise not_tested("The image's MPI needs a GPU driver.", "Run `doctor` on a GPU node.")
    doubt = judge_mpi_inside(inside, ctx.mpi, found.image)
    if doubt:
        return Verdict(
            "warn", doubt, "The `container` task writes a definition file with the site's MPI."
        )
    return Verdict("pass", f"The image has {inside}.")
