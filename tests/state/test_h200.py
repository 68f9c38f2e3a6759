"""Our own readings of a healthy H200, passed through to a virtual machine, with driver 580.178.04.

Its identifiers and the working folder's path are replaced. In full.json another process holds all of its memory. The
Xids in dmesg.txt come from programs that failed a device-side assertion or wrote to a wrong address.
"""

from pathlib import Path

import pytest

from gpudoctor.probes import saved
from tests.state.dumps import bug_report, judged, problems
from tests.support import gpudoctor

FOLDER = Path(__file__).parent / "h200"


def offered(gpu):
    return {name: value for name, value in vars(gpu).items() if value is not None}


def live():
    return saved.load(str(FOLDER / "idle.json")).gpus[0]


@pytest.mark.parametrize(
    ("name", "wanted"),
    [("idle.json", []), ("smi.txt", []), ("smi.xml", []), ("full.json", ["warn occupancy in-use 0"])],
)
def test_it_raises_no_false_alarm(name, wanted):
    report = judged((FOLDER / name).read_bytes())
    assert problems(report) == wanted
    assert {"ecc", "thermal", "pcie"} <= {result.check for result in report.results if result.status == "pass"}


def test_the_xids_of_faulty_programs_are_not_held_against_it():
    lines = [line.partition("] ")[2] for line in (FOLDER / "dmesg.txt").read_text().splitlines()]
    report = judged(bug_report((FOLDER / "smi.txt").read_text(), gpus=0, dmesg=lines))
    [result] = [result for result in report.results if result.check == "xid"]
    assert result.status == "pass"
    assert "31" in result.summary and "43" in result.summary


@pytest.mark.parametrize("name", ["smi.txt", "smi.xml"])
def test_a_dump_agrees_with_nvml_wherever_both_give_a_value(name):
    dumped, read = offered(saved.load(str(FOLDER / name)).gpus[0]), offered(live())
    shared = (dumped.keys() & read.keys()) - {"not_in_file"}
    assert len(shared) > 30
    assert {key: dumped[key] for key in shared} == {key: read[key] for key in shared}


def test_the_simulator_offers_the_same_readings():
    [simulated] = saved.parse(gpudoctor("snapshot", node="cuda=off gpus=1").out.encode()).gpus
    assert offered(simulated).keys() == offered(live()).keys()
