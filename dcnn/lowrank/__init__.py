"""Sums of atoms: the norms, the oracle, Frank-Wolfe, the Bayesian refit and its likelihoods."""
