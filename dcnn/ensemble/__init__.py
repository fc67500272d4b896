"""Several predictors as one: who is tried, how much each counts, and how wide the bars are."""
