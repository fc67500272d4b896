"""Run `dcnn complete` as a process, and measure it from outside. Needs Linux."""

import json
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from dcnn.planning import inspect
from pipelines.scale.figures import Figure

MB = 1e6
_COMMAND = """
import logging, sys
from dcnn.cli.main import main
log = logging.getLogger("dcnn.checkpoint")
log.addHandler(logging.StreamHandler())
log.setLevel(logging.DEBUG)
sys.exit(main())
"""


@dataclass
class Run:
    plan: dict[str, Any]
    summary: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0
    driver_peak: int = 0
    driver_cpu: float = 0
    scratch_peak: int = 0
    worker_peaks: dict[int, int] = field(default_factory=dict)  # by process id
    worker_reads: dict[int, int] = field(default_factory=dict)
    worker_cpu: dict[int, float] = field(default_factory=dict)
    saves: list[tuple[float, float]] = field(default_factory=list)  # when, and for how long
    stages: dict[str, float] = field(default_factory=dict)  # when each began

    def against_plan(self, label: str) -> Iterator[Figure]:
        for name, peak, estimate in [
            ("driver", self.driver_peak, "driver_bytes"),
            ("worker", max(self.worker_peaks.values()), "worker_bytes"),
            ("scratch", self.scratch_peak, "scratch_bytes"),
        ]:
            text = f"{label}: {name} peak against the plan, MB"
            yield Figure(text, peak / MB, self.plan[estimate] / MB)
        yield Figure(f"{label}: worker restarts", len(self.worker_peaks) - self.plan["workers"], 0)


def complete(source: Path, output: Path | str, **settings: Any) -> Run:
    run = Run(inspect(source, **settings)["plan"])
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    command = [sys.executable, "-c", _COMMAND, "complete", source, "-o", output, "--json", *flags]
    began, pipe = time.monotonic(), subprocess.PIPE
    with psutil.Popen(command, stdout=pipe, stderr=pipe, text=True) as driver:
        listener = threading.Thread(target=_listen, args=(run, driver.stderr, began))
        listener.start()
        while driver.poll() is None:
            with suppress(psutil.Error, OSError, TypeError):  # processes and files come and go
                _look(run, driver, Path(f"{Path(output)}.dcnn"))
            time.sleep(0.5)
        run.seconds = time.monotonic() - began
        listener.join()
        if driver.returncode:
            raise SystemExit(f"dcnn exited with {driver.returncode}.")
        run.summary = json.loads(driver.stdout.read())
    return run


def _listen(run: Run, lines: Iterator[str], began: float) -> None:
    for line in lines:
        now = time.monotonic() - began
        if saved := re.match(r"Saved in ([\d.]+) s", line):
            run.saves.append((now, float(saved[1])))
            continue
        if stage := re.match(r" *\d+% ([^,\n]+)", line):
            run.stages.setdefault(stage[1], now)
        print(f"{now:6.1f} s {line}", end="", file=sys.stderr)


def workers_of(driver: psutil.Process) -> list[psutil.Process]:
    return [child for child in driver.children() if "spawn_main" in " ".join(child.cmdline())]


def _look(run: Run, driver: psutil.Process, scratch: Path) -> None:
    run.driver_peak, run.driver_cpu = _peak(driver), sum(driver.cpu_times()[:2])
    for worker in workers_of(driver):
        run.worker_peaks[worker.pid] = _peak(worker)
        run.worker_reads[worker.pid] = worker.io_counters().read_chars
        run.worker_cpu[worker.pid] = sum(worker.cpu_times()[:2])
    if "write" in run.stages:  # scratch only grows until then
        used = subprocess.run(["du", "-sb", scratch], capture_output=True, text=True).stdout
        run.scratch_peak = max(run.scratch_peak, int(used.partition("\t")[0] or 0))


def _peak(process: psutil.Process) -> int:
    """The kernel's own high-water mark, which misses no spike between two looks."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
