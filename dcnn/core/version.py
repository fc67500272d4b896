"""The release. A checkpoint is tied to it, so it rises with the first change to a solver."""

__version__ = "0.2.0"
