"""After each of a random sequence of changes, the wheel equals a clean build's, byte for byte."""

import random

import pytest

from tests.projects import git


def source(world, chance, number):
    world.commit_number("csrc/tensor.c", "source =", number)
    return ["tensor.c"]


def older_commit(world, chance, number):
    """Never built before, so that no kept wheel answers."""
    world.commit_number("csrc/numbers.h", "HEADER", number)
    older = world.commits[-1]
    source(world, chance, number)
    world.compile()
    world.go_back(older)
    return ["tensor.c"]


def older_mpi_in_place(world, chance, number):
    home = world.manifest["mpi"]["home"]
    world.install_mpi(home, chance.choice(["mpich", "openmpi"]), number)
    return ["collectives.cpp"]


def another_mpi(world, chance, number):
    world.install_mpi(f"mpi-{number}", chance.choice(["mpich", "openmpi"]), number)
    return ["collectives.cpp"]


def any_earlier_commit(world, chance, number):
    world.go_back(chance.choice(world.commits))


def compiler_in_place(world, chance, number):
    world.install_compiler(number)


def flag(world, chance, number):
    world.manifest["build"]["env"]["CFLAGS"] = f"-DFLAG={number}"


def patch(world, chance, number):
    file = world.kit.sites / "site.patch"
    lines = ["--- a/csrc/patched.h", "+++ b/csrc/patched.h", "@@ -1 +1 @@", "-#define PATCHED 0"]
    file.write_text("\n".join([*lines, f"+#define PATCHED {number}\n"]))
    world.manifest["patches"] = chance.choice([[str(file)], [str(file)], []])


def submodule(world, chance, number):
    outer = world.project.path / "third_party/outer"
    git(outer, "submodule", "update", "--init")
    for folder in (outer / "third_party/inner", outer):
        if folder != outer:
            (folder / "inner.h").write_text(f"#define INNER_REVISION {number + 1}\n")
        git(folder, "commit", "--all", "--message=Change")
        git(folder, "push", "origin", f"HEAD:refs/heads/change-{number}")
    world.commits.append(world.project.commit({}))


def python_files(world, chance, number):
    present = sorted(world.project.path.glob("torch/added_*.py"))
    gone = {f"torch/{file.name}": None for file in present[:1]}
    world.commits.append(world.project.commit({f"torch/added_{number}.py": "", **gone}))


def local_edit(world, chance, number):
    """Or back to the repository."""
    if "path" in world.manifest["source"]:
        world.manifest["source"] = {"git": world.project.url, "ref": "main"}
    else:
        git(world.project.path, "submodule", "update", "--init", "--recursive")
        (world.project.path / "torch/edited.py").write_text(f"{number}\n")
        world.manifest["source"] = {"path": str(world.project.path)}


def toggle(world, name, text):
    """Commits a new file, or removes it if it is there."""
    is_there = (world.project.path / name).exists()
    world.commits.append(world.project.commit({name: None if is_there else text}))


def hiding_header(world, chance, number):
    """Earlier on the include path, or beside the source that includes it."""
    toggle(world, chance.choice(["first/found.h", "csrc/found.h"]), f"#define FOUND {number}\n")


def generated_header(world, chance, number):
    toggle(world, "templates/found.h.in", f"#define FOUND {number}\n")


def optional_header(world, chance, number):
    toggle(world, "second/optional.h", "")


def added_or_removed_source(world, chance, number):
    toggle(world, f"more/{chance.choice('ab')}.c", f"int more_{number} = {number};\n")


def renamed_source(world, chance, number):
    old = next(iter(sorted(world.project.path.glob("more/*.c"))), None)
    files = {f"more/{old.name}": None} if old else {}
    text = old.read_text() if old else f"int more_{number};\n"
    world.commits.append(world.project.commit(files | {f"more/renamed_{number}.c": text}))


def renamed_header(world, chance, number):
    """Under one of its names it hides second/found.h."""
    old = next(world.project.path.glob("first/*.h"), None)
    new = "first/unused.h" if old and old.name == "found.h" else "first/found.h"
    files = {f"first/{old.name}": None} if old else {}
    world.commits.append(world.project.commit(files | {new: f"#define FOUND {number}\n"}))


def outside_header(world, chance, number):
    """Replaced in its place, or hidden by one in another module."""
    folder = chance.choice(["module", "other-module"])
    world.install_header(f"{folder}/outside.h", "OUTSIDE", number)


def outside_optional_header(world, chance, number):
    header = world.kit.folder / "module/optional.h"
    if header.exists():
        header.unlink()
    else:
        world.install_header("module/optional.h", "OPTIONAL", number)


def outside_library(world, chance, number):
    world.install_library(number)
    return []


def purge(world, chance, number):
    """With a commit, or the kept wheel might answer."""
    for folder in ("test/trees", "cache/ccache", "cache/mirrors", "cache/compiled"):
        files = sorted(file for file in (world.kit.home / folder).rglob("*") if file.is_file())
        for file in chance.sample(files, len(files) // chance.choice([3, 20])):
            file.unlink()
    source(world, chance, number)


#: Each returns the only files that it may cause to be compiled.
NARROW = [source, older_commit, older_mpi_in_place, another_mpi, outside_library]
OTHERS = [
    *(any_earlier_commit, compiler_in_place, flag, patch, submodule, python_files),
    *(local_edit, purge, hiding_header, generated_header, optional_header, renamed_header),
    *(added_or_removed_source, renamed_source, outside_header, outside_optional_header),
]


def follow(world, changes, chance, *, is_in_step):
    """`is_in_step` says that the tree is always the last build's, as no kept wheel answered."""
    before = world.compile().wheel
    for number, change in enumerate(changes, start=1):
        history = [step.__name__ for step in changes[:number]]
        expected = change(world, chance, number)
        result = world.compile()
        assert result.wheel == world.compile_afresh(), history
        assert expected is None or result.wheel != before, history
        assert not is_in_step or result.built == expected, history
        before = result.wheel


@pytest.mark.slow
def test_a_short_sequence_gives_clean_wheels_and_compiles_only_what_changed(world):
    chance = random.Random(8)
    changes = [older_commit, older_mpi_in_place, another_mpi, outside_library]
    follow(world, chance.sample(changes, len(changes)), chance, is_in_step=True)


def test_a_few_random_changes_give_clean_wheels(world):
    chance = random.Random(14)
    follow(world, chance.sample(NARROW + OTHERS, 4), chance, is_in_step=False)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_long_sequence_gives_clean_wheels(world, seed):
    chance = random.Random(seed)
    changes = [*NARROW, *OTHERS, *chance.choices(NARROW + OTHERS, k=10)]
    follow(world, chance.sample(changes, len(changes)), chance, is_in_step=False)
