"""The values to learn from: sources, the survey, subsets, the holdout, units and transforms."""
