"""`gpudoctor explain` as a user calls it."""

import gzip
import json
import re
import sys

import pytest

from gpudoctor import UsageError, explain
from gpudoctor.reports.explanation import as_text
from tests.explain.logs import (
    CONVOLUTION,
    HEALTHY,
    OOM,
    STEPS,
    cuda_error,
    explain_text,
    timeout,
    torchrun_summary,
    traceback,
)
from tests.support import doctor, gpudoctor, run

CRASH = STEPS + timeout(0, 9) + traceback(OOM, 2) + torchrun_summary(2)
ECC = cuda_error("uncorrectable ECC error encountered", 1)


def verified(log, node, *options):
    outcome = doctor("explain", "--verify", *options, "-", input=log, node=node)
    assert outcome.code == 0
    return outcome.report["verification"]


def test_the_text_says_what_where_who_and_what_next():
    outcome = gpudoctor("explain", "-", input=CRASH)
    text = " ".join(outcome.out.split())
    assert outcome.code == 0
    first, second = outcome.out.splitlines()[:2]
    assert first == "The job ran out of GPU memory."
    assert second.startswith("Fix: Lower the batch size")
    assert "gpu-oom; blame: the code Where: rank 2, host gpu-07, GPU 2; line 13 of standard input | torch.Out" in text
    assert "Watchdog caught" not in text
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_verbose_adds_what_followed():
    assert "What followed from it:\n| [Rank 0] Watchdog caught" in as_text(explain_text(CRASH), verbose=True)


def test_without_a_cause_the_second_line_still_says_what_to_do():
    first, second = as_text(explain_text(STEPS + torchrun_summary(3, -9))).splitlines()[:2]
    assert first.startswith("No cause found. Rank 3 died of SIGKILL")
    assert second.startswith("Next: That is most often the kernel")


def test_markdown_is_redacted_and_outside_text_stays_text():
    log = traceback("ValueError: token=hf_abcdefghijklmnopqrstuvwx is wrong ``` <img src=x>")
    report = gpudoctor("explain", "--format", "markdown", "-", input=log.replace("/srv/job", "/home/marisol/job")).out
    assert report.startswith("## Root cause: `program-error`; blame: the code")
    assert 'File "~/job/fit.py", line 41' in report
    assert "marisol" not in report and "hf_abc" not in report
    assert "<img" not in re.sub(r"(?s)(`{3,})text\n.*?\n\1\n", "", report)


def test_python_gets_the_same_answer(tmp_path):
    (tmp_path / "job.log").write_text(CRASH)
    assert explain(tmp_path / "job.log").to_dict() == doctor("explain", tmp_path / "job.log").report
    assert explain([tmp_path]).causes[0].cause == "gpu-oom"
    with pytest.raises(UsageError, match="name the log"):
        explain()


def test_the_help_keeps_the_options_for_verify_apart():
    general, for_verify = gpudoctor("explain", "--help").out.split("Options for --verify:")
    assert "--output" in general and "--python" not in general
    assert "--python" in for_verify and "--output" not in for_verify


def test_json_has_the_documented_fields(tmp_path):
    (tmp_path / "job.gz").write_bytes(gzip.compress(CRASH.encode()))
    report = doctor("explain", tmp_path / "job.gz").report
    (root,) = report["causes"]
    assert report["schema"] == 1
    assert root.keys() >= {"cause", "blame", "summary", "fix", "evidence", "line", "rank", "host"}
    assert (root["cause"], root["blame"], root["line"], root["rank"]) == ("gpu-oom", "code", 13, 2)


def test_output_gets_the_format_and_the_terminal_the_text(tmp_path):
    outcome = doctor("explain", "-", "--output", tmp_path / "why.json", input=CRASH)
    assert outcome.out.startswith("The job ran out of GPU memory.")
    assert json.loads((tmp_path / "why.json").read_text())["causes"][0]["cause"] == "gpu-oom"


@pytest.mark.parametrize(("log", "words"), [("".join(HEALTHY.values()) + STEPS, "No cause found"), ("", "is empty")])
def test_no_cause_is_said_and_exits_3(log, words):
    outcome = gpudoctor("explain", "-", input=log)
    assert outcome.code == 3
    assert words in outcome.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [([], "name the log"), (["absent.log"], "no such file"), (["-", "--format", "junit"], "table, json")],
)
def test_wrong_usage(arguments, words):
    outcome = gpudoctor("explain", *arguments, input="")
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


def test_it_loads_neither_torch_nor_the_driver():
    outcome = run([sys.executable, "-X", "importtime", "-m", "gpudoctor", "explain", "-"], input=CRASH)
    imported = {line.rpartition("|")[2].strip() for line in outcome.err.splitlines()}
    assert "gpudoctor.explainer" in imported
    assert not imported & {"torch", "pynvml"}


class TestVerify:
    def test_a_fault_that_is_still_there_reproduces(self):
        verification = verified(ECC, "gpus=2 gpu1.dram_uncorrected=2 gpu1.copy_error=214")
        assert verification["reproduced"] is True
        assert "on GPU 1" in verification["summary"]
        assert "conv" not in {result["check"] for result in verification["report"]["results"]}

    def test_a_healthy_machine_points_at_the_host_in_the_log(self):
        verification = verified(ECC + torchrun_summary(1), "gpus=1", "--only", "ecc")
        assert verification["reproduced"] is False
        assert "The log names gpu-07: verify there." in verification["summary"]

    def test_another_failure_is_neither_a_yes_nor_a_no(self):
        verification = verified(ECC, "nvml_error=18 cuda=off", "--only", "ecc")
        assert verification["reproduced"] is None
        assert "driver-mismatch" in verification["summary"]

    def test_an_exception_has_nothing_to_verify(self):
        outcome = gpudoctor("explain", "--verify", "-", input=traceback("KeyError: 'mask'"))
        assert outcome.code == 0
        assert "no check tests for program-error" in outcome.out

    def test_the_logs_convolution_is_replayed_and_its_text_is_not_run(self, tmp_path):
        log = traceback(CONVOLUTION.replace("import torch", f"open('{tmp_path}/ran', 'w')"))
        verification = verified(log, "gpus=1")
        assert verification["reproduced"] is False
        assert "replayed: float16, input 2x6x20x20, weight 4x3x3x3" in verification["summary"]
        assert not (tmp_path / "ran").exists()

    def test_a_replay_that_does_not_fit_decides_nothing(self):
        log = traceback(CONVOLUTION.replace("[2, 6, 20, 20]", "[64, 6, 2000, 2000]"))
        verification = verified(log, "gpus=1", "--only", "conv")
        assert verification["reproduced"] is None
        assert "does not fit" in verification["summary"]


@pytest.mark.parametrize(
    ("error", "start"),
    [
        ("RuntimeError: Duplicate GPU detected", "Two ranks"),
        ("RuntimeError: Ninja is required to load C++ extensions", "ninja"),
    ],
)
def test_the_first_line_starts_with_a_capital_unless_with_a_name(error, start):
    assert gpudoctor("explain", "-", input=traceback(error)).out.startswith(start)
