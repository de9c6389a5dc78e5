"""Reading a Kit's nights, and making up earlier ones."""

from datetime import datetime, timedelta, timezone

from buildkit.nightly.nights import Allreduce, Night, read_nights
from buildkit.site.layout import Layout

LARGE = 64 * 1024 * 1024


def layout_of(kit, site="test"):
    return Layout(site, kit.home, kit.home, logs=None)


def nights_of(kit, site="test"):
    """Newest first."""
    return list(read_nights(layout_of(kit, site)))


def allreduce(seconds, placement="one node"):
    return Allreduce(device="cpu", placement=placement, seconds={LARGE: seconds})


def made_up(outcome="unchanged", day=0, **facts):
    time = datetime(2020, 1, 1, tzinfo=timezone.utc) + timedelta(days=day)
    return Night(
        id=f"{time:%Y%m%d-%H%M%S}",
        site="test",
        host="login1",
        started=time,
        finished=time,
        outcome=outcome,
        **facts,
    )
