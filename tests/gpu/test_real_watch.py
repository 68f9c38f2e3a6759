"""The watch on two NCCL ranks that share one GPU, where waiting ranks really spin."""

import sys

import pytest

from tests.support import ROOT
from tests.watch.jobs import JOB, started

pytestmark = pytest.mark.gpu

WATCH = "--skip launch --stall 3 --end-after 4"  # `launch` refuses more ranks than GPUs


def two_ranks(mode):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    return [*launcher, "--nproc-per-node", "2", ROOT / "tests/gpu/on_one_gpu.py", JOB, mode, "10"]


@pytest.mark.parametrize("mode", ["ok", "quiet", "checkpoint", "compile"])
def test_a_healthy_job_is_left_alone(mode, tmp_path):
    with started(tmp_path, two_ranks(mode), WATCH, node=None) as run:
        assert run.wait() == 0, run.output
        assert not [line for line in run.said if line.startswith(("gpudoctor: stalled", "gpudoctor: deadlock"))]


@pytest.mark.parametrize(
    ("mode", "state", "suspects"),
    [
        ("read", "stalled", [1]),
        ("loader", "stalled", [1]),
        ("gil", "stalled", [1]),
        ("stop", "stalled", [1]),
        ("skip", "deadlock", []),  # of two ranks that disagree, neither has a majority
    ],
)
def test_a_hung_job_is_ended(mode, state, suspects, tmp_path):
    with started(tmp_path, two_ranks(mode), WATCH, node=None) as run:
        assert run.wait() == 124, run.output
        assert (run.job["watch"]["state"], run.job["watch"]["suspects"]) == (state, suspects), run.output
        assert not run.survivors


def test_attach_tells_the_stalled_rank_from_the_one_that_spins(tmp_path):
    with started(tmp_path, two_ranks("read"), node=None) as run:
        run.wait_for("step 2 loss")
        code, report = run.attach()
        assert (code, report["state"], report["suspects"]) == (1, "stalled", [1]), report
