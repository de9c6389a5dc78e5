"""Every secret here is made up."""

import random
import string

import pytest

from buildkit.payload.redactor import Redactor
from buildkit.payload.secret_patterns import REMOVED
from buildkit.redaction import restored

SECRET = "q7Zr-made-up-91"


@pytest.mark.parametrize(
    "line",
    [
        "export HF_TOKEN={}",
        "+ WANDB_API_KEY='{}' python train.py",
        'declare -x PGPASSWORD="{} and more"',
        "  DB_PASSWORD: two words {}",
        "env: {{MY_SECRET: {}, USE_MPI: 1}}",
        "TOKEN=${{HF_TOKEN:-{}}}",
        "GITHUB_TOKEN:STRING={}",
        "cmake -DDEPLOY_TOKEN={} ..",
        'os.environ["HF_TOKEN"] = "{}"',
        '{{"apiKey": "{}"}}',
        '"{{\\"password\\": \\"{}\\"}}"',
        "git clone https://ada:{}@example.invalid/pytorch",
        "git clone https://{}@example.invalid/pytorch",
        "https://ada:p@ss/{}@example.invalid/",
        "https://ada:pa/ss{}@example.invalid/",
        "ssh://ada:{}@example.invalid/pytorch",
        "all_proxy=socks5h://ada:{}@example.invalid:1080",
        "https_proxy=ada:{}@example.invalid",
        "curl -x ada:{}@example.invalid:3128",
        "curl -u ada:{} https://example.invalid",
        "https://example.invalid/a.tgz?ref=main&private_token={}&x=1",
        "https://example.invalid/a.tgz?X-Amz-Signature={}",
        "Authorization: Basic {}",
        "curl -H 'Authorization: Bearer {}'",
        "huggingface-cli login --token {}",
        "docker login -u ada -p {} example.invalid",
        "machine example.invalid login ada password {}",
        "mpirun -genv HF_TOKEN {} python",
        "srun --export=ALL,HF_TOKEN={},A=1 python",
        'setenv("LICENSE_KEY", "{}")',
        "-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n{}\n-----END OPENSSH PRIVATE KEY-----",
    ],
)
def test_a_secret_is_removed_however_it_is_written(line):
    text = f"before\n{line.format(SECRET)}\nafter\n"
    cleaned = Redactor().text(text)
    assert SECRET not in cleaned
    assert cleaned.startswith("before\n") and cleaned.endswith("\nafter\n")
    assert cleaned.count("\n") == text.count("\n")
    assert Redactor().text(cleaned) == cleaned


@pytest.mark.parametrize(
    "line",
    [
        "TOKENIZERS_PARALLELISM=false MAX_TOKENS=100000 PWD=/home/ada USE_AUTH=1",
        "export HF_TOKEN=$(cat ~/token) A_TOKEN=${B_TOKEN} HF_TOKEN_FILE=/home/ada/token",
        "git clone ssh://git@example.invalid:22/pytorch git@example.invalid:ada/pytorch",
        "https://example.invalid:8443/pytorch@v2.8.0 https://ada:${TOKEN}@example.invalid",
        "a.cpp:3:1: error: expected ';' before '}' token",
        "undefined reference to `memcpy@GLIBC_2.14'",
        '"compile_key": "4b227777d4dd1fc6", KeyError: rank, PASS: test_allreduce',
        '"tiktoken": "0.12.0"',
        "srun --mpi=pmi2 -u python train.py --key-file x",
    ],
)
def test_what_staff_need_stays(line):
    assert Redactor().text(line) == line


def test_a_known_secret_is_removed_where_nothing_names_it():
    generator = random.Random(7)
    for _ in range(200):
        secret = "".join(generator.choices(string.ascii_letters + string.punctuation + " é", k=12))
        text = f"logged in with {secret} at noon"
        assert Redactor({"A_TOKEN": secret}).text(text) == f"logged in with {REMOVED} at noon"
    redactor = Redactor({"https_proxy": "http://ada:p%40ssw0rd@example.invalid"})
    redactor.learn(f"export HF_TOKEN={SECRET}")
    assert redactor.text(f"p@ssw0rd {SECRET}") == f"{REMOVED} {REMOVED}"


def test_a_password_that_is_a_plain_word_leaves_paths_whole():
    redactor = Redactor({"DB_PASSWORD": "pytorch"})
    assert redactor.text("/src/pytorch/build: pytorch") == f"/src/pytorch/build: {REMOVED}"


def test_a_name_that_folders_have_is_no_secret(tmp_path):
    (home := tmp_path / "ab1234").mkdir()
    environ = {"HOME": str(home), "AUTH_PROJECT": "ab1234", "A": "https://ada-1815@example.invalid"}
    assert Redactor(environ).text(f"{home}/ada-1815") == f"{home}/ada-1815"


def test_code_keeps_its_meaning_and_loses_its_literals():
    code = "token = next(tokens)\n"
    code += 'pad_token = "<|pad|>"\nMAX_KEY = "global_max"\napi_key = "{}"\n'
    patch = "Password: {0}\n--- a/x.py\n+++ b/x.py\n" + code.replace("{}", "{0}")
    cleaned = Redactor().data({"patches": [{"name": "x", "text": patch.format(SECRET)}]})
    assert cleaned["patches"][0]["text"] == patch.format(REMOVED)


def test_a_command_line_loses_the_word_after_a_secret_flag():
    words = ["-genv", "HF_TOKEN", SECRET, "--password", SECRET, "-x", "A_TOKEN", "python"]
    assert Redactor().data(words) == [REMOVED if word == SECRET else word for word in words]


def test_recorded_variables_get_their_secrets_back():
    environ = {"HF_TOKEN": SECRET}
    variables = {"INNOCENT": SECRET, "INDEX": "https://a:bcdefg1@example.invalid", "USE_MPI": "1"}
    recorded = Redactor(environ).variables(variables)
    assert recorded["INDEX"] == f"https://{REMOVED}@example.invalid"
    assert restored(recorded, variables) == variables
    assert restored(recorded, {"USE_MPI": "0"}) == {"USE_MPI": "1"}
