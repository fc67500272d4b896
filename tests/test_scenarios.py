"""The quick setting of `python -m pipelines.scenarios`."""

import pytest

from pipelines.scenarios.cases import SCENARIOS
from pipelines.scenarios.judging import judge


@pytest.mark.parametrize("name", SCENARIOS)
def test_dcnn_is_not_confidently_wrong(name):
    verdict = judge(name, seed=0, draws=2, slack=0.05)
    assert not verdict.faults, verdict
