"""Host files and rank files, as people and schedulers write them."""

import re

import pytest

from buildkit.errors import InputError
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import place_ranks


def placed(rack_pattern=None, **options):
    counts = place_ranks(LaunchOptions(**options), [], 4, rack_pattern).counts
    return " ".join(f"{host}:{ranks}" for host, ranks in counts.items())


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "file"

    return write


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("b\na", "b:4 a:4"),
        ("b slots=2 max_slots=8\na\tslots = 1\nc max-slots=3", "b:2 a:1 c:3"),
        ("b:2 a:1\nc // Open MPI's comment", "b:2 a:1 c:4"),
        ("b 4 a 2 ", "b:4 a:2"),
        ("b b a", "b:2 a:1"),
        ("b1 a[1-2]", "b1:4 a1:4 a2:4"),
        ("2*b:3*a\n1*c", "b:2 a:3 c:1"),
        ("b*2,a*3\nn[1-2]*1", "b:2 a:3 n1:1 n2:1"),
        ("b/0*2+a/0*3+b/1", "b:3 a:3"),
        ("b/0-2,7+a/1", "b:4 a:1"),
        ("b 2 all.q@b 0,0:0,1\na 1 all.q@a <NULL>", "b:2 a:1"),
        ("NODELIST\ngn[01-02]", "gn01:4 gn02:4"),
        ("Host,Slots\nb,2\na,1", "b:2 a:1"),
        ("node-a\nnode", "node-a:4 node:4"),
        ("b 2 all.q@b UNDEFINED\na cpu=3", "b:2 a:3"),
        ("b\nb\na\nB", "b:3 a:1"),
        ("b:2\na:1\nb:1", "b:3 a:1"),
        ("\ufeff# racks\r\n\r\n  b:2  # fast\r\na \r\n", "b:2 a:4"),
        ("b:2\r\na\r\n".encode("utf-16"), "b:2 a:4"),
        ('"b",2\na;3\n,\n', "b:2 a:3"),
        ("n[08-10,3]:1\nr[1-2]n[1] slots=2", "n08:1 n09:1 n10:1 n3:1 r1n1:2 r2n1:2"),
        ("10.0.0.2:1,10.0.0.1", "10.0.0.2:1 10.0.0.1:4"),
    ],
)
def test_any_mpis_host_file(written, text, expected):
    assert placed(hostfile=written(text)) == expected


def test_hosts_on_the_command_line():
    assert placed(hosts="a:2, n[1,3],b") == "a:2 n1:4 n3:4 b:4"
    assert placed(hosts="a b:1\nc") == "a:4 b:1 c:4"
    assert placed(hosts="a:2,b:3,c", nodes=2, per_node=1) == "a:1 b:1"


@pytest.mark.parametrize(
    "line",
    [
        *("-oProxyCommand=x", "$(id)", "a/b", "me@a", "My two hosts", "a b", "7"),
        *("a:0", "a:-1", "a:two", "a:", "a slots=2.5", "a slot=2"),
        *("a,2.0", "a:2 b", "a slots=2 b slots=2", "a,-b", "[1]-a:1,-[1]"),
        *("n[4-1]", "n[1-", "n[]", "[" * 200_000),
    ],
    ids=lambda line: line[:20],
)
def test_a_bad_line_is_named(written, line):
    with pytest.raises(InputError, match=r"file:2: "):
        placed(hostfile=written(f"fine\n{line}\n"))


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("a solts=2", "solts="),
        ("a slots=2 cores=2", "cores="),
        ("a:2 ifhn=a-ib", "ifhn="),
        ("a:2 binding=user:0,2", "binding="),
        ("a:1:mlx5_0", "1:mlx5_0"),
        ("a rack=x,y", "y"),
        ("a,2,gpu", "gpu"),
        ("a 4 b", "b"),
        ("gn01 1 batch idle", "batch"),
        ("a 4 5", "a 4 5"),
        ("a:2 slots=4", "a:2 slots=4"),
        ("a slots=4 max_slots=2", "a slots=4 max_slots=2"),
        ("NODELIST NODES STATE\ngn01 1 idle", "NODELIST NODES STATE"),
        ("hostname\na", "hostname"),
        ("host,gpus\na,4", "host,gpus"),
        ("20-23,40", "20-23"),
        ("^a", "^a"),
    ],
)
def test_no_word_is_dropped_or_taken_for_a_host(written, text, word):
    with pytest.raises(InputError, match=f"file:1: `{re.escape(word)}`"):
        placed(hostfile=written(text))


@pytest.mark.parametrize("text", ["host,slots\na,NaN", "host,slots\na,", "Details\nhost,slots"])
def test_a_table_with_a_gap_or_a_title_is_refused(written, text):
    with pytest.raises(InputError, match=r"file:2: .*header"):
        placed(hostfile=written(text))


@pytest.mark.parametrize("row", ["Total,5", "TOTAL: 5", "Grand Total;5", "sum 5"])
def test_a_row_of_totals_is_no_host(written, row):
    with pytest.raises(InputError, match=f"file:4: `{row}` looks like a sum"):
        placed(hostfile=written(f"host,slots\na,2\ntotal1,3\n{row}"))


@pytest.mark.parametrize("hosts", ["-oProxyCommand=x", "a -oProxyCommand=x", "a,-l", "-[1-2]"])
def test_no_host_looks_like_an_option(hosts):
    with pytest.raises(InputError, match="is not a host's name"):
        placed(hosts=hosts)


@pytest.mark.parametrize(
    "hosts",
    ["n[1-999999999]", "n[1-999][1-999]", "n" + "[1-99999]" * 10_000, "n[1-60000],m[1-60000]"],
    ids=["a range", "a product", "many ranges", "a sum"],
)
def test_too_many_hosts_are_refused(hosts):
    with pytest.raises(InputError, match="more than 100,000 hosts"):
        placed(hosts=hosts)


def test_an_empty_host_file_is_refused(written):
    with pytest.raises(InputError, match="names no host"):
        placed(hostfile=written("# none\n"))


def test_a_racks_hosts_get_neighbouring_ranks(written):
    text = "a aisle=1 rack=1\nb aisle=2 rack=1\nc aisle=1 rack=2\nd aisle=1 rack=1"
    assert placed(hostfile=written(text), per_node=1) == "a:1 d:1 c:1 b:1"
    assert placed(r"^x\d+", hosts="x2c1,x1c1,x2c0", per_node=1) == "x2c1:1 x2c0:1 x1c1:1"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line for rank 0"),
        ("rank 0=a slot=0\nrank 2=a slot=1", "no line for rank 1"),
        ("rank 0=a slot=0\nrank 0=b slot=0", "file:2: rank 0 is listed twice"),
        ("rank 0=a slot=first", "file:1: "),
        ("rank 0=-a slot=0", "not a host's name"),
    ],
)
def test_a_bad_rank_file(written, text, message):
    with pytest.raises(InputError, match=message):
        placed(rankfile=written(text))
