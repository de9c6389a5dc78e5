"""Removes each of the backend's waits for a GPU, or frees a buffer early. A check must then fail.

The backend is compiled once, with every change behind a variable of its own.
"""

import re
import shutil

import pytest

from buildkit.pipeline.backend_wheel import PAYLOAD
from tests.backend.variants import compile_variant
from tests.simulated.programs import THROUGH_HOST, assert_passed, launch_checks, table_on_the_gpu

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("real-torch")]

#: Each match is one mutation, so a new wait is tried without a change here.
WAITS = [
    (r"(streams::wait\w+|stream\.waitForCaller|stream\.finish)\(.*\);", r"if (!MUTATED) \g<0>"),
    (r"= enterMpi\((\w+)\);", r"= enterMpi(MUTATED ? at::empty({0}) : \1);"),
    (r"(\.view\(tensors?\S*\.sizes\(\)\)\.copy_\(tensor\S*)\);", r"\1, MUTATED);"),
]
#: The file, the text before which the statement goes, and the statement.
EARLY_RELEASES = {
    "a queued collective's inputs": (
        "queue.cpp",
        "const auto entry =",
        "disown(collective.inputs), disown(collective.common)",
    ),
    "a queued collective's outputs": (
        "queue.cpp",
        "const c10::intrusive_ptr<Work> work = makeWork();",
        "disown(collective.outputs), disown(collective.common)",
    ),
    "a collective's tensors before its last kernel": (
        "queue.cpp",
        "stream.finish();",
        "entry->collective = {}",
    ),
    "a transfer's tensor": (
        "group.cpp",
        "return postTransfer(",
        "disown(const_cast<Tensors&>(tensors))",
    ),
    "a transfer's buffer": ("transfer.cpp", "posted_ = isReceive()", "disown(buffer_)"),
    "a receive's buffer before its copy": ("transfer.cpp", "stream.finish();", "buffer_.reset()"),
}
DISOWN = """
#include <ATen/ATen.h>
// Replaces a tensor by one that has the same addresses and does not keep them allocated.
inline void disown(at::Tensor& x) {
  if (x.defined() && !x.is_cpu() && x.numel())
    x = at::for_blob(x.data_ptr(), x.sizes()).strides(x.strides()).options(x.options())
            .target_device(x.device()).make_tensor();
}
inline void disown(std::vector<at::Tensor>& all) { for (auto& x : all) disown(x); }
"""


def mutate():
    """The changed text of each file in csrc/tensors, and the file of each mutation by its name."""
    texts = {path.name: path.read_text() for path in sorted(PAYLOAD.glob("csrc/tensors/*.cpp"))}
    files = {}

    def switch(name, file):
        files[name] = file
        return f'(std::getenv("MUTATION_{len(files) - 1}") != nullptr)'

    for name, (file, anchor, statement) in EARLY_RELEASES.items():
        added = f"if ({switch(f'frees {name}', file)}) {statement}; "
        texts[file] = texts[file].replace(anchor, added + anchor)
    for file, text in texts.items():
        lines = text.splitlines(keepends=True)
        for index, line in enumerate(lines):
            for pattern, replacement in WAITS:
                if found := re.search(pattern, line):
                    condition = switch(f"{file}:{index + 1} {found[0].strip('=. ;')}", file)
                    lines[index] = re.sub(pattern, replacement.replace("MUTATED", condition), line)
        texts[file] = "".join(lines)
    return texts, files


TEXTS, FILES = mutate()


@pytest.fixture(scope="session")
def variant(real_build, shared):
    """It has the guard and upstream's backend as well as ours."""
    texts = {f"tensors/{file}": text for file, text in TEXTS.items()}
    texts[min(texts)] = DISOWN + texts[min(texts)]  # They are compiled as one unit, in order.
    return compile_variant(real_build("source"), shared / "mutated", ["-O0"], texts)


@pytest.fixture
def mutated(simulated, variant):
    def make(backend, **env):
        kit = simulated(backend, **env)
        folder = shutil.copytree(variant, kit.folder / "mutated")
        shutil.copy(kit.packages / "torch_mpi_backend/built.json", folder / "torch_mpi_backend")
        kit.env["PYTHONPATH"] = str(folder)
        return kit

    return make


def test_every_mutation_is_in_the_code():
    code = "".join(TEXTS.values())
    assert [name for i, name in enumerate(FILES) if code.count(f'"MUTATION_{i}"') != 1] == []
    declared = re.findall(r"void (wait\w+|finish)\(", (PAYLOAD / "csrc/streams.hpp").read_text())
    assert [wait for wait in declared if not any(f"{wait}(" in name for name in FILES)] == []


def test_the_checks_pass_with_no_mutation_on(mutated):
    kit = mutated("buildkit")
    for env in ({}, THROUGH_HOST):
        assert_passed(launch_checks(kit, "simulated", ["busy_gpu"], env=env))
    assert set(table_on_the_gpu(mutated("source", SIMULATED_MPI="aware-late")).values()) == {"ok"}


@pytest.mark.parametrize("name", FILES)
def test_a_check_sees_wrong_values(mutated, name):
    switch = {f"MUTATION_{list(FILES).index(name)}": "1"}
    if FILES[name] == "source_transport.cpp":
        kit = mutated("source", SIMULATED_MPI="aware-late", **switch)
        assert table_on_the_gpu(kit)["allreduce"] == "wrong"
    else:
        env = THROUGH_HOST if FILES[name] == "buffers.cpp" else {}
        result = launch_checks(mutated("buildkit", **switch), "simulated", ["busy_gpu"], env=env)
        assert re.search("AssertionError: .*(Tensor-likes are not|freed memory)", result.stderr)
