"""Fill the gaps in labelled arrays that share dimensions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dcnn import accessor
from dcnn.core.errors import InputError, RunError
from dcnn.core.version import __version__

if TYPE_CHECKING:
    from dcnn.api import Model, complete, load_model
    from dcnn.evaluation import evaluate
    from dcnn.planning import inspect
    from dcnn.result import Result

__all__ = [
    "InputError",
    "Model",
    "Result",
    "RunError",
    "__version__",
    "complete",
    "evaluate",
    "inspect",
    "load_model",
]

# Loaded on first use, so that `dcnn --help` and Dask workers do not wait for xarray.
_HOMES = {
    "complete": "api",
    "evaluate": "evaluation",
    "inspect": "planning",
    "load_model": "api",
    "Model": "api",
    "Result": "result",
}

accessor.install()


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'dcnn' has no attribute {name!r}")
    return getattr(import_module(f"dcnn.{_HOMES[name]}"), name)
