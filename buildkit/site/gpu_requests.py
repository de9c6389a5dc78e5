"""The scheduler options that ask for GPUs, and the number in them."""

from __future__ import annotations

import re

#: In each, group 1 is all that comes before the number, which Slurm's --gres may leave out.
_PER_NODE = re.compile(
    r"(--gres[= ](?:\S*,)?gpu(?::(?!\d+(?:,|$))[\w.-]+)?)(?::(\d+))?(?=,|$)"
    r"|(--gpus-per-node[= ](?:[\w.-]+:)?|\bngpus=)(\d+)"
)
_PER_JOB = re.compile(r"((?:--gpus[= ]|-G ?)(?:[\w.-]+:)?)(\d+)$")


def asks_for_gpus(option: str) -> bool:
    return bool(_PER_NODE.search(option) or _PER_JOB.match(option)) or "--gpus-per-task" in option


def with_enough_gpus(option: str, per_node: int, nodes: int) -> str:
    """Raises the number in an option such as `--gres=gpu:a100:1`, and never lowers it.

    A larger number stays, because `launch.args` may ask srun for that many.
    """

    def raised(match: re.Match[str]) -> str:
        start, given = (f"{match[1]}:", match[2] or "1") if match[1] else (match[3], match[4])
        return match[0] if int(given) >= per_node else f"{start}{per_node}"

    if total := _PER_JOB.match(option):
        return f"{total[1]}{max(int(total[2]), per_node * nodes)}"
    return _PER_NODE.sub(raised, option)
