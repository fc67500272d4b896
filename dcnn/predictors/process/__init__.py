"""A Gaussian process along the ordered axes, on what another predictor leaves."""
