"""Every error of buildkit's own that can reach a job's log has a rule.

The messages are read from the source. One that is new must start with "buildkit: ", "The MPI
backend" or "torch-mpi-backend", come with a `fix`, or get a rule in shipped/buildkit.yaml.
"""

import ast
import re

import pytest

from buildkit import errors
from tests.diagnose.logs import findings_in
from tests.driver import ROOT

PACKAGE = ROOT / "buildkit"
#: These never run in a job, or their callers word the error.
ELSEWHERE = ("collector", "collector_parts", "make_wheel", "text")


def _text(node, constants):
    """The message, with a word for each value in it."""
    if isinstance(node, ast.JoinedStr):
        return "".join(_text(part, constants) or "x" for part in node.values)
    if isinstance(node, ast.FormattedValue):
        return _text(node.value, constants)
    if isinstance(node, ast.BinOp):
        return _text(node.left, constants)
    if isinstance(node, ast.Attribute) and node.attr == "strerror":
        return "Permission denied"
    if isinstance(node, ast.Name):
        return constants.get(node.id)
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def python_errors(source):
    """Each error as a log would show it."""
    nodes = list(ast.walk(ast.parse(source)))
    assignments = (node for node in nodes if isinstance(node, ast.Assign))
    constants = {ast.unparse(node.targets[0]): _text(node.value, {}) for node in assignments}
    handlers = (node for node in nodes if isinstance(node, ast.ExceptHandler) and node.type)
    caught = {name for node in handlers for name in re.findall(r"\w+", ast.unparse(node.type))}
    caught |= {"PermissionError"} if "OSError" in caught else set()
    raised = {node.exc for node in nodes if isinstance(node, ast.Raise)}
    for call in (node for node in nodes if isinstance(node, ast.Call) and node.args):
        name, text = ast.unparse(call.func), _text(call.args[0], constants)
        keywords = {keyword.arg: ast.unparse(keyword.value) for keyword in call.keywords}
        if hasattr(errors, name) and name.endswith("Error"):
            yield f"error: {text or 'x'}" + "\nfix: x" * ("fix" in keywords)
        elif text and (name == "sys.exit" or keywords.get("file") == "sys.stderr"):
            yield text
        elif text and call in raised and name not in caught and not name.startswith("_"):
            yield f"{name}: {text}"


def _unknown(messages):
    assert messages
    causes = {text: [f.cause for f in findings_in(f"{text}\n")[:1]] for text in messages}
    return [text for text, found in causes.items() if found in ([], ["unknown"])]


def test_every_python_error_is_known():
    files = [
        file
        for folder in ("payload", "launch", "releases")
        for file in (PACKAGE / folder).rglob("*.py")
        if not {file.stem, file.parent.name} & set(ELSEWHERE)
    ]
    assert _unknown({text for file in files for text in python_errors(file.read_text())}) == []


def cxx_errors(source):
    """A Failure is left out, as whoever catches it starts its message."""
    start = r"throw (?!Failure)[\w:]+\(|TORCH_CHECK\w*\(|(?<!void )abort(?:Job|After)\(|stderr,"
    for call in re.findall(rf'(?:{start})(?:"(?:\\.|[^"])*"|[^;"])*', source):
        parts = [part for part in re.findall(r'"((?:\\.|[^"])*)"', call) if part != r"\n"]
        if parts and not re.search(r"\.failure\(|text\(ending,", call):
            yield f"RuntimeError: {'x'.join(parts)}"


def test_every_error_of_the_backend_is_known():
    sources = [file.read_text() for file in (PACKAGE / "payload/backend").rglob("*.[ch]pp")]
    assert _unknown({text for source in sources for text in cxx_errors(source)}) == []


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        ("torch-mpi-backend was built for 2.13.0 but this is 2.14.0", "backend-for-another-torch"),
        ("torch-mpi-backend is not attached: import it first.", "mpi-backend-error"),
        ("buildkit: /v has its own torch, which hides the one of build 1.", "torch-replaced"),
        ("The MPI backend refuses this gather: it needs a list.", "mpi-backend-error"),
        ("The MPI backend failed in barrier (rank 0): timed out after 5 s.", "collective-hang"),
        ("The MPI backend is ending the job: rank 1 exited with status 1.", "backend-lost-rank"),
        (
            "The MPI backend cannot start: WORLD_SIZE is 2, but MPI says that this is rank 0 of 1.",
            "launcher-mismatch",
        ),
    ],
)
def test_the_kind_of_error_is_told(message, cause):
    assert findings_in(f"RuntimeError: {message}")[0].cause == cause


def test_a_note_or_a_steps_last_line_is_no_cause():
    assert findings_in("UserWarning: The MPI backend is copying GPU tensors through the host") == []
    (finding,) = findings_in("a.cpp:3:1: error: expected ';'\nbuildkit: compile failed: status 1")
    assert (finding.cause, finding.line) == ("unknown", 1)


def test_a_new_error_without_a_rule_is_noticed():
    source = 'raise RuntimeError(f"no {x}")\nsys.exit("no")\nraise InputError("no")'
    assert len(_unknown(set(python_errors(source)))) == 3
    assert len(_unknown(set(cxx_errors('throw Refusal("no");')))) == 1
