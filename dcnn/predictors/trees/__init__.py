"""Boosted trees, which learn from redrawn gaps how a cell follows from all that lies around it."""
