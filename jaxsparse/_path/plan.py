"""Which steps a path takes, at which capacities, and how many fits run together.

This is the home of the path's speed thresholds and byte estimates. A plan decides which of the
points that meet the certificate is found, and how fast. It depends on no clock and no earlier call.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from jaxsparse._inputs.buckets import bucket
from jaxsparse._inputs.data import Data
from jaxsparse._inputs.tracing import is_traced, outside_any_transform
from jaxsparse._path.options import PathOptions
from jaxsparse._path.steps.accelerated import Accelerated
from jaxsparse._path.steps.active_set import ActiveSet
from jaxsparse._path.steps.newton import Newton
from jaxsparse._path.steps.quasi_newton import QuasiNewton
from jaxsparse._path.steps.shared_hessian import OwnHessians, SharedHessian
from jaxsparse._path.steps.step import ANY, Step
from jaxsparse._runtime.policy import (
    batch_width,
    batches_are_wide,
    group_size,
    require_budget,
    thread_count,
)

BLOCK = 8  # lambdas in a round. On Arcene, 13 or 15 are a third slower.

# Up to this many cells in X, a fit is over in less time than an active set takes to compile. A
# shared Hessian compiles nearly as quickly as the quasi-Newton step, and runs twice as fast.
_SMALL = 2**17
# The most rows for an active set, whose cost grows with their cube. One call on a CPU leaves it
# sooner, since its quasi-Newton trials then run two to four times as fast.
_FEW_ROWS, _FEW_ROWS_FOR_A_CALL = 400, 256
# With more columns for each row than this, folds select different features. A group would work on
# all of them, and could outgrow every factorisation. Under a concave penalty they differ far
# sooner, and one fold that separates holds up the rest.
_WIDEST_GROUP, _WIDEST_CONCAVE_GROUP = 2, 0.1
_LARGEST_WORKING_SET = 2048
_SPARE_CANDIDATES = 96  # of an active set, beyond its slots
_SPARE_SLOTS = 12  # for the features that enter an active set during a block
_GROUP_BYTES = 2**29
_MOST_DENSIFIED = 2**24  # cells of a sparse X
_LARGEST_FACTORISATION = 1024
_MOST_OUTCOMES = 50  # in a group
# Quasi-Newton turns for a block: the fewest that repay compiling a trial; those before an active
# set; and those where only the general solver is left.
_WORTH_A_TRIAL, _SMALL_TURNS, _PATIENT = 80, 1200, 2000
# Columns that slow a trial also slow a shared Hessian, to about so many times its usual cost.
# A group's may also fit some of its members badly.
_HARD_BLOCK, _HARD_GROUP_BLOCK = 5, 12
_MISFIT = 24  # Newton steps at one lambda that show a shared Hessian not to fit its group
# Quasi-Newton steps amplify rounding to about `tol`, which can tip a concave path into another
# minimum. With few rows even small models have rival minima, and there the general solver is cheap.
_STEADY_ROWS, _STEADY_SUPPORT = 128, 32


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """For a batch of fits that share X, and differ in their rows' weights."""

    shape: tuple[int, int]  # of X, with the padding of an eager call
    steps: tuple[Step, ...]  # in the order in which they are tried; the last is the general solver
    group: int  # members that share each product, and a Hessian
    n_groups: int
    width: int  # groups that are vmapped
    group_bytes: int  # about what one holds, besides the copies of X
    # Whether a program leaves out the general solver, and gives a fit that needs it `POSTPONED`.
    postpones: bool = False
    budget: int | None = None  # the user's, in bytes
    takes_turns: bool = False  # programs that span devices could each wait for another's

    def describe(self) -> tuple[str, ...]:
        """The steps, in words."""
        return tuple(map(str, self.steps))

    def for_derivatives(self) -> "Plan":
        """A trial can leave two near copies in a model, where a derivative is ill-conditioned. An
        active set does not, so a trial that only spares compiling one is dropped."""
        first, second, *_ = self.steps
        is_spare = first.is_trial and isinstance(second, ActiveSet)
        return dataclasses.replace(self, steps=self.steps[is_spare:])

    def widened_to(self, budget: int | None) -> "Plan":
        """With as many groups side by side as so many bytes hold."""
        return dataclasses.replace(self, width=batch_width(self.n_groups, self.group_bytes, budget))

    def roughened(self) -> "Plan":
        """With steps that trade digits for speed."""
        *fast, general = self.steps
        fast = [dataclasses.replace(step, is_rough=True) for step in fast]
        return dataclasses.replace(self, steps=(*fast, general))

    def alone(self) -> "Plan":
        """For one more fit beside a batch, which does not repay compiling every capacity."""
        spared = _of_kind(self.steps, ActiveSet)[:-1] + _of_kind(self.steps, OwnHessians)
        if batches_are_wide():  # every other one of their finer steps
            spared += _of_kind(self.steps, SharedHessian)[-2::-2]
        steps = tuple(dataclasses.replace(s, patience=ANY) for s in self.steps if s not in spared)
        return dataclasses.replace(self, steps=steps, group=1, n_groups=1, width=1)

    @property
    def n_threads(self) -> int:
        """The groups that an eager call runs at once."""
        return 1 if self.takes_turns else thread_count(self.n_groups, self.group_bytes, self.budget)

    @property
    def bytes(self) -> int:
        """About what a program of this plan holds, besides the copies of X."""
        return self.width * self.group_bytes


def plan_path(
    shape: tuple[int, int],
    options: PathOptions,
    n_lambdas: int,
    n_members: int = 1,
    *,
    repeated: bool = False,
    keeps_path: bool = True,
    postpones: bool = False,
) -> Plan:
    """The plan for X of this shape.

    A program that is `repeated`, as over a study's splits, spares running; any other spares
    compiling. `keeps_path` is as in `Batch`.
    """
    n, p = shape
    shape = bucket(n, p, options.storage.is_plain and not repeated)
    rows, size = shape[0], shape[1] + 1
    sharers = _largest_group(n, p, options, n_members, repeated)
    steps = _fast_steps(shape, n * p, options, sharers, repeated)

    itemsize, n_classes = options.tol.dtype.itemsize, options.family.n_members
    path_bytes = itemsize * n_lambdas * size * n_classes
    largest = max((step.size for step in steps), default=min(size, 128))
    floats = n_classes * _member_floats(rows, size, largest if postpones else size)
    member_bytes = itemsize * floats + path_bytes * options.recipe.has_refit
    common_bytes = _working_set_bytes(steps, rows, options) + 3 * path_bytes * keeps_path
    budget = options.memory_budget
    require_budget("fit", common_bytes + member_bytes, budget)
    most = _GROUP_BYTES if budget is None else min(_GROUP_BYTES, budget - common_bytes)
    n_groups = -(-n_members // min(max(1, most // member_bytes), sharers or 1))
    group = -(-n_members // n_groups)
    group_bytes = common_bytes + group * member_bytes
    if not postpones:
        spare = _GROUP_BYTES // 2 if budget is None else budget - group_bytes
        own = _own_hessians(steps, spare // (group * itemsize)) if group > 1 else []
        # An eager call compiles only what it runs, and one plan lets all `l1_ratio`s share that.
        is_lazy = outside_any_transform() and not repeated
        beyond = is_lazy or _may_outgrow(steps[-1], rows, size, options)
        steps += own + _beyond_the_rows(steps[-1], rows, size, options) * beyond
        group_bytes += group * itemsize * max((step.size**2 for step in own), default=0)
    is_delicate = not options.recipe.kind.is_convex and n <= _STEADY_ROWS
    solver = Newton if options.recipe.kind.is_separable else Accelerated
    general = solver(ANY, 1 + _STEADY_SUPPORT if is_delicate else 0, ANY)
    plan = Plan(shape, (*steps, general), group, n_groups, 1, group_bytes, postpones, budget)
    return dataclasses.replace(plan, takes_turns=options.storage.is_sharded).widened_to(budget)


def _working_set_bytes(steps: list[Step], n: int, options: PathOptions) -> int:
    dtype, storage = options.tol.dtype, options.storage
    factorised = max((step.size for step in steps if not step.is_trial), default=0)
    largest = max(step.size for step in steps)
    if storage.is_plain and options.family.n_members == 1:
        return 3 * dtype.itemsize * largest * (n + largest)
    gathered = storage.matrix_bytes(n, largest, dtype) if storage.is_sparse else 0
    dense = factorised if storage.is_sparse else largest
    return 3 * dtype.itemsize * (dense * n + factorised**2) + 2 * gathered


def plan_outcomes(
    shape: tuple[int, int], options: PathOptions, n_lambdas: int, count: int, budget: int | None
) -> Plan | None:
    """For each group of so many outcomes; None where they would gain nothing from sharing steps.

    A group works on the features that any member selects, which `max_features` does not bound.
    """
    (n, p), most = shape, group_size(count, _MOST_OUTCOMES)
    if options.max_features is not None or _largest_group(n, p, options, most, True) != most:
        return None
    path_bytes = 3 * n_lambdas * (p + 1) * options.tol.dtype.itemsize
    for size in range(most, 1, -1):
        plan = plan_path(shape, options, n_lambdas, size, repeated=True)
        n_bytes = plan.group_bytes + size * path_bytes
        if plan.n_groups == 1 and n_bytes <= (budget or n_bytes):
            return dataclasses.replace(plan, group_bytes=n_bytes)
    return None


def _fast_steps(
    shape: tuple[int, int], n_cells: int, options: PathOptions, group: int | None, repeated: bool
) -> list[Step]:
    """For X of this shape, of which `n_cells` are not padding. A `group` shares a Hessian."""
    rows, size = shape[0], shape[1] + 1
    limit = _largest_support(size, options)
    if not options.recipe.kind.is_convex:
        return _concave_steps(rows, size, limit)
    if options.family.n_members > 1:  # a class's Hessian is no guide to the others'
        most = min(limit, rows * options.family.n_members + _SPARE_CANDIDATES)
        return _trials([*_smaller(most, 3, 48, 3), most], size, _PATIENT)
    if options.recipe.kind.needs_even_stiffness:  # clusters outgrow the rows too
        most = min(limit, max(6 * rows, 512), _largest_dense(rows, options))
        return _of_kind(_hessian_steps(rows, size, most, 1), SharedHessian)
    if options.storage.is_sparse and rows > _FEW_ROWS:
        return _sparse_steps(rows, size, limit, options)
    if not options.recipe.kind.is_separable:  # whole groups enter, so supports outgrow the rows
        return _hessian_steps(rows, size, min(limit, max(6 * rows, 512)), group or 1)
    if group is not None:
        return _hessian_steps(rows, size, min(limit, 2 * rows), group)
    largest = min(limit, rows + 4)  # a lasso has a solution with at most n features
    if repeated:
        return _active_sets([*_smaller(largest, 1.8, 64 if size > 1000 else 128), largest], size)
    if batches_are_wide():  # one call does not fill a GPU, so it pays for turns and not for size
        return _active_sets([largest], size)
    steps = _active_sets([*_likely(rows, largest, options), largest], size)
    # Its step lengths amplify rounding up to `tol`, which users of float64 would see.
    if n_cells <= _SMALL and options.tol.dtype == np.float32:
        return _trials([_with_candidates(rows, size, size)], size, _SMALL_TURNS, True) + steps
    return steps


def _sparse_steps(n: int, size: int, limit: int, options: PathOptions) -> list[Step]:
    """Sparse columns seldom meet, so they are nearly independent, and no Hessian is as cheap."""
    most = min(limit, 2 * n)
    hessians = _hessian_steps(n, size, min(most, _largest_dense(n, options)), 1)
    trials = _trials([*_smaller(most, 4, 256), most], size, _PATIENT)
    return [*trials, _of_kind(hessians, SharedHessian)[-1]]


def _largest_dense(n: int, options: PathOptions) -> int:
    """The most columns that a step may hold as a dense matrix."""
    return max(_MOST_DENSIFIED // n, 16) if options.storage.is_sparse else ANY


def _largest_support(size: int, options: PathOptions) -> int:
    """A walk passes `max_features` by up to a block, and a pilot knows no such limit."""
    if options.max_features is None or options.recipe.has_pilot:
        return size
    return min(size, 4 * options.max_features + 64)


def _of_kind(steps: Sequence[Step], kind: type[Step]) -> list[Step]:
    return [step for step in steps if isinstance(step, kind)]


def may_be_rough(options: PathOptions) -> bool:
    """Whether a study's steps should round. Under a much smaller `tol` they would often miss."""
    return batches_are_wide() and options.tol.dtype == np.float32 and bool(options.tol >= 5e-5)


def seldom_needs_general(options: PathOptions) -> bool:
    """Whether a study should `postpone`. Only a lasso's support is sure to fit a faster step."""
    kind = options.recipe.kind
    is_usual = kind.is_convex and kind.is_separable and not options.family.joint_loss
    return is_usual and not options.storage.is_sparse and bool(options.l1_ratio == 1)


def _has_many_rows(n: int, size: int, few: int = _FEW_ROWS) -> bool:
    """With few rows and many columns, folds are nearly separable and their Hessians differ."""
    return n > few or 4 * size <= n


def _largest_group(
    n: int, p: int, options: PathOptions, n_members: int, repeated: bool
) -> int | None:
    """The most members that share products and a Hessian, or None where the rows are too few."""
    if options.recipe.kind.needs_even_stiffness:  # each member's own scales set its metric
        return 1
    if batches_are_wide():
        return n_members if _has_many_rows(n, p + 1) else None
    few = _FEW_ROWS if repeated or n * p <= _SMALL else _FEW_ROWS_FOR_A_CALL
    if not _has_many_rows(n, p + 1, few):
        return None
    if options.storage.is_sparse:  # a product costs as much for each member
        return 1
    widest = _WIDEST_GROUP if options.recipe.kind.is_convex else _WIDEST_CONCAVE_GROUP
    return n_members if p <= widest * n else 1


def _concave_steps(n: int, size: int, limit: int) -> list[Step]:
    """Features enter one at a time, since the first to arrive decides which minimum is found."""
    largest = _with_candidates(n, size, limit)
    return _trials([*_smaller(largest, 2.7, 256, 1), largest], size, _PATIENT, is_choosy=True)


def _with_candidates(n: int, size: int, limit: int) -> int:
    # Gathering a working set is a third of the program, and few columns do not repay it.
    return size if size <= 512 else min(size, min(n, limit) + _SPARE_CANDIDATES)


def _trials(capacities: list[int], size: int, turns: int, is_choosy: bool = False) -> list[Step]:
    *smaller, largest = capacities
    room = ANY if largest == size else largest - _SPARE_SLOTS
    return [
        *(QuasiNewton(capacity, ANY, capacity, turns, is_choosy) for capacity in smaller),
        QuasiNewton(largest, room, ANY, turns, is_choosy),
    ]


def _hessian_steps(n: int, size: int, limit: int, group: int) -> list[Step]:
    largest = min(limit, _LARGEST_WORKING_SET)
    # A wide batch takes the capacity of its neediest member, so there finer steps pay.
    smaller = _smaller(largest, 2, 128, 3) if batches_are_wide() else _smaller(largest, 2.7, 128)
    rooms = [(capacity, ANY, capacity) for capacity in smaller]
    rooms.append((largest, ANY if largest == size else largest - 1, ANY))
    patience = _MISFIT if group > 1 else ANY
    hessians = [SharedHessian(*room, patience=patience) for room in rooms]
    costs = [_turns_for_a_hessian(n, step.size, group) for step in hessians]
    hard = _HARD_BLOCK if group == 1 else _HARD_GROUP_BLOCK
    trials = [
        QuasiNewton(*room, hard * cost)
        for room, cost in zip(rooms, costs, strict=True)
        if cost >= _WORTH_A_TRIAL and not batches_are_wide()
    ]
    n_cheap = len(rooms) - len(trials)
    return [*hessians[:n_cheap], *trials, *hessians[n_cheap:]]


def _turns_for_a_hessian(n: int, capacity: int, group: int) -> int:
    """What an easy block costs with a shared Hessian, in quasi-Newton turns. Fitted on a CPU."""
    setting_up = (capacity / 2 + capacity**2 / n) / max(group, 8)  # fewer wait on memory as long
    return int(setting_up + BLOCK * (3 + 15 * capacity / n))


def _own_hessians(steps: list[Step], most_floats: int) -> list[Step]:
    """In the two largest shared capacities whose Hessian has no more than so many entries."""
    held = [step for step in _of_kind(steps, SharedHessian) if step.size**2 <= most_floats]
    return [OwnHessians(step.size, step.max_support, step.max_entering) for step in held[-2:]]


def _may_outgrow(step: Step, n: int, size: int, options: PathOptions) -> bool:
    """Only a ridge term, or groups, let a support be larger than the number of rows."""
    has_ridge = is_traced(options.l1_ratio) or bool(options.l1_ratio < 1)
    is_lasso = options.recipe.kind.is_separable and not has_ridge
    most = n * options.family.n_members if is_lasso else size
    return step.size < min(_largest_support(size, options), most)


def _beyond_the_rows(largest: Step, n: int, size: int, options: PathOptions) -> list[Step]:
    """For a support that outgrows the `largest` step that factorises."""
    if largest.max_support == ANY or options.recipe.kind.needs_even_stiffness:
        return []
    return _trials([*[4 * n] * (8 * n < size), size], size, _PATIENT)


def _active_sets(capacities: list[int], size: int) -> list[Step]:
    def with_slots(slots: int, max_support: int) -> Step:
        return ActiveSet(min(size, slots + _SPARE_CANDIDATES), max_support, ANY, slots)

    *smaller, largest = capacities
    last = with_slots(largest, ANY if largest == size else largest - 1)
    return [*(with_slots(slots, slots - _SPARE_SLOTS) for slots in smaller), last]


def _smaller(largest: int, ratio: float, least: int, count: int = 2) -> list[int]:
    """Up to so many capacities below the largest. With fewer, a study runs slower."""
    smaller = (8 * round(largest / ratio**power / 8) for power in range(count, 0, -1))
    return [capacity for capacity in smaller if capacity >= least]


def _likely(n: int, largest: int, options: PathOptions) -> list[int]:
    """For one call, one capacity should do. A model of classes seldom has 0.65 n features."""
    slots = 16 * round(0.75 * n / 16)
    return [slots] if options.family.outcome == "classes" and 64 <= slots < largest else []


def _member_floats(n: int, size: int, proposed: int) -> int:
    """Only the general solver's proposals hold every coordinate."""
    return (BLOCK + 24) * size + (4 * BLOCK + 6) * proposed + (3 * BLOCK + 12) * n


def general_bytes(data: Data) -> int:
    """About what the general solver holds for one fit, besides the copies of X."""
    n, p = data.X.shape
    return data.y.dtype.itemsize * (_member_floats(n, p + 1, p + 1) + 2 * n * min(p + 1, 128))


def forward_bytes(n: int, p: int, capacity: int, itemsize: int) -> int:
    """The same, for forward selection."""
    slots = capacity + 17
    return itemsize * (4 * n * p + 4 * slots * (n + p + slots))


class DerivativePlan(NamedTuple):
    """For the linear systems that differentiate one path."""

    capacities: list[int]  # of the supports that are factorised; larger ones are iterated on
    width: int  # lambdas that are vmapped
    bytes: int


def plan_derivative(n: int, size: int, n_lambdas: int, itemsize: int) -> DerivativePlan:
    """With many rows Hessians are well conditioned, so iterating on all lambdas at once wins."""
    iterating_wins = _has_many_rows(n, size) and n_lambdas > 2
    largest = min(size, n + 4, 64 if iterating_wins else _LARGEST_FACTORISATION)
    capacities = [*(k for k in (largest // 6, largest * 2 // 5) if k >= 32), largest]
    width = batch_width(n_lambdas, 3 * largest * n * itemsize)
    floats = 3 * n * min(size, _LARGEST_FACTORISATION) + 8 * n_lambdas * size
    return DerivativePlan(capacities, width, itemsize * floats)
