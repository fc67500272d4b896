"""The predictors. A new one is a file with a `Predictor` and its `candidates`, and a line here."""

from dcnn.predictors import calendar, folded, lines, low_rank, mixture, nearest, spectral
from dcnn.predictors.contest import Learner
from dcnn.predictors.process import predictor as process
from dcnn.predictors.process import stations
from dcnn.predictors.trees import predictor as trees

# Each yields its most promising candidate first. The budget goes round them in this order.
PROPOSERS = (
    calendar.candidates,
    lines.candidates,
    stations.candidates,
    low_rank.candidates,
    folded.candidates,
    process.candidates,
    spectral.candidates,
    nearest.candidates,
)
LEARNERS: tuple[Learner, ...] = (mixture.learn, trees.learn)
