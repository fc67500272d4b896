"""What a run tells whoever watches it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Status:
    stage: str
    done: float  # a rough share of the whole run
    atoms: int | None = None
    error: float | None = None  # on validation cells, in standard deviations of the data
    left: float | None = None  # seconds of this stage, at its measured pace; a fit has none


class Watcher:
    """Hears everything and shows nothing. The terminal's display overrides it."""

    def note(self, text: str) -> None:
        """A fact that the user should know before the run ends."""

    def update(self, status: Status) -> None:
        """Where the run is now."""
