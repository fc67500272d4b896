"""The share of a run that each stage takes, roughly."""

from dcnn.engine.job import Job

# Of small data, and of data so large that their study, which has a bound, hardly counts.
_SHARES = {
    "stage": (0.03, 0.15),
    "study": (0.77, 0.02),
    "final fit": (0.1, 0.13),
    "suspects": (0.02, 0.1),
    "write": (0.07, 0.59),
    "publish": (0.01, 0.01),
}
_HALFWAY = 2e7  # cells


def span(job: Job, stage: str) -> tuple[float, float]:
    """The shares of the whole run at which a stage starts and ends."""
    large = 1 / (1 + _HALFWAY / job.problem.sizes.sum())
    shares = [few + large * (many - few) for few, many in _SHARES.values()]
    place = list(_SHARES).index(stage)
    return sum(shares[:place]), sum(shares[: place + 1])


def enter(job: Job, stage: str) -> None:
    job.driver.enter(stage, *span(job, stage))
