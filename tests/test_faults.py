"""A few of the runs of `python -m pipelines.scale faults`."""

import pytest

from pipelines.scale import faults


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return faults.prepare(tmp_path_factory.mktemp("faults"), until="convex")


@pytest.mark.parametrize(
    ("fault", "stage"),
    [
        (faults.kill_driver, "low-rank fit"),
        (faults.kill_worker, "final fit"),
        (faults.fail_reads, "low-rank fit"),
        (faults.fill_disk, "final fit"),
        (faults.truncate_checkpoint, "write"),
    ],
)
def test_a_broken_run_ends_with_the_unbroken_answer(prepared, fault, stage):
    trial, answer, _ = prepared
    verdict = faults.break_and_rerun(trial, answer, fault, stage, place=1, seed=0)
    assert verdict.has_struck
    assert verdict.exit_code != 1, "an unexplained exception"
    assert verdict.difference <= faults.ROUNDING
    assert not verdict.false_output and not verdict.leftovers
