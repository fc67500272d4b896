"""`inspect`: what `complete` would do with an input, and what that would take."""

from typing import Any, cast

import numpy as np

from dcnn.core.cells import Cells
from dcnn.core.errors import InputError
from dcnn.core.options import Resources, sort_keywords
from dcnn.engine.capacity import Capacity
from dcnn.engine.cluster import LateEngine, is_given_a_cluster
from dcnn.engine.scheduler import OnCluster
from dcnn.io.describing import Description, describe
from dcnn.io.groups import ORIGIN
from dcnn.io.matching import merge
from dcnn.io.reading import open_inputs
from dcnn.jobs.plan import Plan, observed_shares

_COUNTED_BYTES = 2**28  # the gaps of a larger lazy array are estimated from a few of its chunks


def inspect(inputs: Any, **settings: Any) -> dict[str, Any]:
    """The variables, their couplings and gaps, and the plan. Takes the settings of `complete`.

    A run that would be refused raises nothing here: `plan["refusal"]` says why it would be.
    """
    options, resources = sort_keywords(settings)
    notes: list[str] = []
    with LateEngine(resources) as engine:
        opened = open_inputs(inputs, options, notes.append, engine=engine.get)
        description = describe(merge(opened, notes.append), options)
        plan = Plan.of(description, options, _capacity(resources, engine))
    try:
        plan.check_memory()
        refusal = None
    except InputError as error:
        refusal = str(error)
    members = dict(sorted(description.layout.members.items()))
    dims = dict.fromkeys(dim for member in members.values() for dim in member.dims)
    users = {dim: [name for name, own in members.items() if dim in own.dims] for dim in dims}
    return {
        "roles": description.roles,
        "variables": {name: _variable(description, plan, name) for name in members},
        "couplings": {dim: names for dim, names in users.items() if len(names) > 1},
        "plan": _figures(plan) | {"refusal": refusal},
        "notes": notes,
    }


def _capacity(resources: Resources, engine: LateEngine) -> Capacity:
    if not is_given_a_cluster(resources):
        return Capacity.asked(resources)
    client = cast(OnCluster, engine.get()).client
    return Capacity.of_workers(client.scheduler_info(n_workers=-1)["workers"])


def _variable(description: Description, plan: Plan, name: str) -> dict[str, Any]:
    member = description.layout.members[name]
    demand = plan.demands[member.variable]
    is_estimate = (
        bool(demand.staged > _COUNTED_BYTES) or ORIGIN in description.dataset[name].encoding
    )
    # A chunk that no task could hold is not read here either.
    is_readable = demand.stage_task <= max(plan.capacity.memory, _COUNTED_BYTES)
    return {
        "dims": list(member.dims),
        "shape": list(description.dataset[name].shape),
        "missing": _missing(description.values[name], is_estimate) if is_readable else None,
        "missing_is_estimate": is_estimate,
        "block": [demand.block[axis] for axis in member.axes],
        "blocks": demand.blocks,
        "staged": bool(demand.staged),
    }


def _missing(source: Any, may_estimate: bool) -> float:
    if isinstance(source, Cells):
        return float(np.isnan(source.values).mean())
    if may_estimate:
        return 1 - float(observed_shares(source).mean())
    return float(np.isnan(source).mean())


def _figures(plan: Plan) -> dict[str, Any]:
    return {
        "workers": plan.capacity.workers,
        "threads": plan.capacity.threads,
        "memory_limit": plan.capacity.memory,
        "atoms": plan.atoms,
        "worker_bytes": plan.worker_bytes,
        "driver_bytes": plan.driver_bytes,
        "cache_bytes": plan.cache_bytes,
        "scratch_bytes": plan.scratch_bytes,
    }
