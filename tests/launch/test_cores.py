"""Counting and dividing cores. The /sys trees and nvidia-smi here are FAKES of larger nodes."""

import pytest

from buildkit.launch.cores import CoreLayout, divide_cores, rankfile_text
from buildkit.launch.options import LaunchOptions
from buildkit.launch.placement import Placement, place_ranks
from buildkit.payload.node.hardware import cores_in_slot, cores_of, visible_gpus
from buildkit.payload.node.rank import read_slot

TWO_SOCKETS = [0] * 4 + [1] * 4


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")


@pytest.mark.parametrize(
    ("near", "ranks", "expected"),
    [
        ([], 4, "0-1 2-3 4-5 6-7"),
        ([], 3, "0-1 2-3 4-5"),
        ([], 1, "0-7"),
        ([], 9, " ".join("*" * 9)),
        ([range(4, 8), range(4)], 2, "4-7 0-3"),
        ([range(4, 8), range(4)], 4, "4-5 0-1 6-7 2-3"),
        # Three GPUs on one socket: the third rank borrows, but not what the fourth is near.
        ([range(4), range(4), range(4), range(4, 6)], 4, "0-1 2-3 6-7 4-5"),
    ],
)
def test_equal_shares_near_the_gpus(near, ranks, expected):
    assert " ".join(divide_cores(CoreLayout.counted(TWO_SOCKETS, near), ranks)) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"cores": 2}, "0-1 4-5"),
        ({"sockets": 1}, "0-1 2-3"),
        ({"sockets": 4}, "0-3 4-7"),
        ({"sockets": 2, "cores": 10}, "0-9 10-19"),
    ],
)
def test_flags_override_the_counts(flags, expected):
    core_layout = CoreLayout.counted(TWO_SOCKETS, []).overridden(LaunchOptions(**flags))
    assert " ".join(divide_cores(core_layout, 2)) == expected


def test_the_rank_file_is_read_back_by_ranks_and_by_the_flag(tmp_path):
    placement = Placement(["a"] * 2 + ["longer"] * 9)
    layouts = dict.fromkeys(placement.counts, CoreLayout.counted(TWO_SOCKETS, []))
    (tmp_path / "ranks").write_text(rankfile_text(placement, layouts))
    assert [read_slot(tmp_path / "ranks", rank) for rank in (1, 10)] == [("4-7", 2), ("*", 9)]
    again = place_ranks(LaunchOptions(rankfile=tmp_path / "ranks"), [], 1, None)
    assert (again.hosts, again.slots[:3]) == (placement.hosts, ["0-3", "4-7", "*"])


def test_cores_are_counted_by_socket_with_their_threads(tmp_path):
    for cpu in range(8):  # Sockets alternate, and each core's second thread comes later.
        topology = {
            "physical_package_id": cpu % 2,
            "thread_siblings_list": f"{cpu % 4},{cpu % 4 + 4}",
        }
        write(tmp_path / f"devices/system/cpu/cpu{cpu}/topology", topology)
    cores = cores_of(set(range(8)) - {0, 4, 7}, tmp_path)
    assert cores == [(0, [2, 6]), (1, [1, 5]), (1, [3])]
    assert cores_in_slot("1:1", cores) == cores_in_slot("2", cores) == [(1, [3])]
    assert cores_in_slot("0:0,1:*", cores) == cores
    with pytest.raises(LookupError):
        cores_in_slot("2:*", cores)


def test_gpus_come_in_the_order_that_the_rank_sees(tmp_path):
    files = {"class/kfd/kfd/topology/nodes/0/properties": "gfx_target_version 0"}
    for node, bus, cpus in ((2, 0xC1, "48-49"), (10, 0x0D, "0-1")):
        properties = f"gfx_target_version 90010\nlocation_id {bus << 8}\ndomain 0"
        files[f"class/kfd/kfd/topology/nodes/{node}/properties"] = properties
        files[f"bus/pci/devices/0000:{bus:02x}:00.0/local_cpulist"] = cpus
    files["nvidia-smi"] = "#!/bin/sh\necho 'A100, 00000000:C1:00.0'; echo 'A100, 00000000:0D:00.0'"
    write(tmp_path, files)
    (tmp_path / "nvidia-smi").chmod(0o755)
    for vendor, name in (("rocm", "ROCR_VISIBLE_DEVICES"), ("cuda", "CUDA_VISIBLE_DEVICES")):
        for visible, expected in (({}, [48, 0]), ({name: "1,0"}, [0, 48]), ({name: ""}, [])):
            gpus = visible_gpus(vendor, {"PATH": str(tmp_path), **visible}, tmp_path)
            assert [gpu.cpus[0] for gpu in gpus] == expected
