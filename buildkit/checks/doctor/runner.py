"""Runs the checks of `doctor`."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from buildkit.checks.doctor import CHECKS, Check
from buildkit.checks.doctor.context import CheckContext
from buildkit.checks.doctor.verdict import Verdict, VerdictError
from buildkit.errors import CommandError, PreflightError, SourceError
from buildkit.process import end_tagged, own_tag


def examine(
    ctx: CheckContext, checks: Collection[Check], skip: Collection[str]
) -> dict[str, Verdict]:
    """Runs the checks in parallel. Returns the verdicts of those that apply to the site."""

    def answer(check: Check) -> Verdict | None:
        if check.name in skip:
            return Verdict("not tested", "It was skipped on request.")
        try:
            return check.run(ctx)
        except VerdictError as ended:
            return ended.verdict
        except PreflightError as error:
            return Verdict("fail", error.message, error.fix)
        except CommandError as error:
            return Verdict(
                "warn",
                error.message,
                error.fix or "Run that command yourself to see why.",
                error.output,
            )
        except (OSError, SourceError) as error:  # An error in a check must not fail the build.
            return Verdict("not tested", str(error))

    pool = ThreadPoolExecutor(len(CHECKS))
    try:
        verdicts = list(pool.map(answer, checks))
    except BaseException:
        ctx.is_stopping = True
        end_tagged(own_tag())  # Otherwise the threads would wait for their probes to time out.
        raise
    finally:
        pool.shutdown()
        ctx.cleanup.close()
    return {check.name: verdict for check, verdict in zip(checks, verdicts, strict=True) if verdict}
