"""Values that the real torch refuses: the variable is named, and nobody is told to reinstall or reboot."""

import sys

import pytest

from tests.explain.logs import root_of
from tests.support import doctor, gpudoctor, make_tree, run

ALLOCATOR = "PYTORCH_CUDA_ALLOC_CONF"
START = [sys.executable, "-c", "import torch; torch.cuda.init()"]
ABORTS_IMPORT = (ALLOCATOR, "expandable_segments=True")
STOPS_CUDA = (ALLOCATOR, "expandable_segments:true")
NO_NUMBER = (ALLOCATOR, "max_split_size_mb:large")
STOPS_IMPORT = ("TORCH_DISTRIBUTED_DEBUG", "1")
OTHERS = [
    ("PYTORCH_ALLOC_CONF", "birds:2"),
    (ALLOCATOR, "garbage_collection_threshold:80"),
    (ALLOCATOR, "backend:cudamallocasync"),
    ("TORCH_LOGS", "birds"),
    ("PYTORCH_JIT", "never"),
]


@pytest.mark.parametrize(
    ("name", "value"),
    [ABORTS_IMPORT, STOPS_CUDA, NO_NUMBER, STOPS_IMPORT, *(pytest.param(*o, marks=pytest.mark.real) for o in OTHERS)],
)
def test_the_doctor_names_the_variable(name, value):
    outcome = doctor("--only=torch", node="gpus=1", env={name: value})
    [result] = outcome.failures
    assert (outcome.code, result["cause"], result["data"]) == (1, "bad-setting", {"variable": name})
    assert result["summary"] == f"torch does not accept {name}={value!r}"
    assert "unset it" in result["fix"].lower()


def test_a_good_value_passes():
    env = {ALLOCATOR: "max_split_size_mb:128", "TORCH_DISTRIBUTED_DEBUG": "OFF"}
    assert doctor("--only=torch", node="gpus=1", env=env).of("torch", "pass")


def test_a_variable_is_not_blamed_for_another_failure(tmp_path):
    site = make_tree(tmp_path, {"torch/__init__.py": "raise OSError('the custodian removed libtorch.so')"})
    env = {ALLOCATOR: "max_split_size_mb:128", "PYTHONPATH": str(site)}
    [result] = doctor("--only=torch", node="gpus=1", env=env).failures
    assert result["code"] == "import-failed"


@pytest.mark.real
@pytest.mark.parametrize(("name", "value"), [ABORTS_IMPORT, STOPS_CUDA, STOPS_IMPORT, *OTHERS])
def test_explain_names_the_variable(name, value):
    root = root_of(run(START, node="gpus=1", env={name: value}).err)
    assert root.cause == "bad-setting"
    assert name in root.summary


@pytest.mark.real
def test_verify_reproduces_it(tmp_path):
    options = {"node": "gpus=1", "env": dict([ABORTS_IMPORT])}
    (tmp_path / "log").write_text(run(START, **options).err)
    assert "It reproduces" in gpudoctor("explain", "--verify", tmp_path / "log", **options).out
