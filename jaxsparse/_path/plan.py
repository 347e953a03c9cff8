"""Which steps a path takes, and how many fits run together.

A plan decides which of the points that meet the certificate is found, and how fast. It depends on
no clock and no earlier call.
"""

import dataclasses

import jax

from jaxsparse._inputs.buckets import bucket
from jaxsparse._inputs.tracing import is_traced, outside_any_transform
from jaxsparse._path.options import PathOptions
from jaxsparse._path.steps.accelerated import Accelerated
from jaxsparse._path.steps.active_set import ActiveSet
from jaxsparse._path.steps.newton import Newton
from jaxsparse._path.steps.own_hessians import OwnHessians
from jaxsparse._path.steps.quasi_newton import QuasiNewton
from jaxsparse._path.steps.reweighted import Reweighted
from jaxsparse._path.steps.shared_hessian import SharedHessian
from jaxsparse._path.steps.step import ANY, BLOCK, Step
from jaxsparse._runtime.policy import (
    batch_width,
    batches_are_wide,
    group_size,
    require_budget,
    thread_count,
)

# Up to so many rows, with over a quarter as many columns, folds are nearly separable and their
# Hessians differ. An active set costs their cube, which one call on a CPU feels sooner.
_FEW_ROWS, _FEW_ROWS_FOR_A_CALL = 400, 256
# With more columns for each row, folds select different features, and a group would work on all
# of them. Under a concave penalty they differ far sooner.
_WIDEST_GROUP, _WIDEST_CONCAVE_GROUP = 2, 0.1
_GROUP_BYTES = 2**29
_PAUSED_VECTORS = 10  # for each member, of its coordinates and of its rows
_MOST_OUTCOMES = 50  # in a group
_CANDIDATES = 96  # in a working set, beyond its support
_ENTERING = 12  # slots for the features that enter during a block
_LARGEST_HESSIAN = 2048
# A grid ends early only after a search for suppressors, which inverts a matrix of X's shorter side.
# Past these sizes that takes more memory, or for a sparse X more time, than the rest of the grid.
_DENSE_GRAM, _SPARSE_GRAM = 4096, 512
_MOST_DENSIFIED = 2**24  # cells of a sparse X
# Quasi-Newton turns for a block: the fewest that repay compiling the step, and those that it gets
# where no Hessian is left to turn to.
_WORTH_A_TRIAL, _PATIENT = 80, 2000
_MISFIT = 24  # Newton steps at one lambda that show a shared Hessian not to fit its group
# Quasi-Newton steps amplify rounding to about `tol`, which can tip a concave path into another
# minimum. With few rows even small models have rival minima, and there the general solver is cheap.
_STEADY_ROWS, _STEADY_SUPPORT = 128, 32


def _fast_steps(n: int, size: int, options: PathOptions, group: int | None) -> list[Step]:
    """For n rows and `size` coordinates. A `group` shares a Hessian, and None means few rows."""
    penalty, n_classes = options.recipe.kind, options.family.n_members
    limit, dense = _largest_support(size, options), _largest_dense(n, options)
    # A lasso has a solution with at most n features. Clusters and groups outgrow the rows.
    as_lasso, pooled = min(limit, 2 * n), min(limit, max(6 * n, 512))
    if not penalty.is_convex:
        largest = size if size <= 512 else min(size, min(n, limit) + _CANDIDATES)
        return _quasi_newton(largest, size, least=256)
    if penalty.needs_isotropic_step:
        return _hessians(min(pooled, dense), size)
    if n_classes > 1:  # a class's Hessian is no guide to the others'
        largest = min(limit, n * n_classes + _CANDIDATES)
        if not options.family.is_quadratic or options.storage.is_sparse:
            return _quasi_newton(largest, size)
        hessians = _hessians(min(largest, pooled), size)  # but outcomes have the very same
        if n <= _FEW_ROWS and size > _WIDEST_GROUP * n and group in (None, 1):
            hessians = _reweighted(largest, size)
        impatient = [dataclasses.replace(step, patience=_MISFIT) for step in hessians]
        return impatient + _quasi_newton(largest, size)[-1:]
    if options.storage.is_sparse and n > _FEW_ROWS:  # its columns seldom meet
        return _quasi_newton(as_lasso, size) + _hessians(min(as_lasso, dense), size)[-1:]
    if not penalty.is_separable:
        return _cheaper_first(_hessians(pooled, size), n, group or 1)
    if group is not None:
        return _cheaper_first(_hessians(as_lasso, size), n, group)
    return _active_sets(min(limit, n + 4), size)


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
    may_end_early: bool = False
    holds_paths: bool = False  # between legs, every group's coefficients, and not only the first's
    # What all groups hold between the legs of a grid that may end early; None if there are no legs.
    paused_bytes: int | None = None

    @property
    def pauses(self) -> bool:
        """Whether the groups walk in legs."""
        return self.paused_bytes is not None

    def describe(self) -> tuple[str, ...]:
        """The steps, in words."""
        return tuple(map(str, self.steps))

    def widened_to(self, budget: int | None) -> "Plan":
        """With as many groups side by side as so many bytes hold. Legs may take a quarter."""
        held = self.paused_bytes
        if budget is not None and held:
            held = held if held <= min(budget // 4, budget - self.group_bytes) else None
            budget -= held or 0
        width = batch_width(self.n_groups, self.group_bytes, budget)
        return dataclasses.replace(self, width=width, paused_bytes=held)

    def alone(self) -> "Plan":
        """For one more fit beside a batch. The Hessian that it shares is its own."""
        needed = (step for step in self.steps if not isinstance(step, OwnHessians))
        steps = tuple(dataclasses.replace(step, patience=ANY) for step in needed)
        return dataclasses.replace(
            self, steps=steps, group=1, n_groups=1, width=1, may_end_early=False, paused_bytes=None
        )

    @property
    def n_threads(self) -> int:
        """The groups that an eager call runs at once."""
        budget = self.budget and self.budget - (self.paused_bytes or 0)
        return 1 if self.takes_turns else thread_count(self.n_groups, self.group_bytes, budget)

    @property
    def bytes(self) -> int:
        """About what a program of this plan holds, besides the copies of X."""
        return self.width * self.group_bytes + (self.paused_bytes or 0)


def plan_path(
    shape: tuple[int, int],
    options: PathOptions,
    n_lambdas: int,
    n_members: int = 1,
    *,
    repeated: bool = False,
    keeps_path: bool = True,
    postpones: bool = False,
    may_end_early: bool = False,
) -> Plan:
    """The plan for X of this shape.

    A program that is `repeated`, as over a study's splits, spares running; any other spares
    compiling. `keeps_path` is as in `Batch`.
    """
    n, p = shape
    shape = bucket(n, p, options.storage.is_plain and not repeated)
    rows, size, budget = shape[0], shape[1] + 1, options.memory_budget
    sharers = _largest_group(n, p, options, n_members, repeated)
    steps = _fast_steps(rows, size, options, sharers)

    itemsize, n_classes = options.tol.dtype.itemsize, options.family.n_members
    path_bytes = itemsize * n_lambdas * size * n_classes
    floats = n_classes * _member_floats(rows, size, steps[-1].size if postpones else size)
    member_bytes = itemsize * floats + path_bytes * options.recipe.has_refit
    may_end_early &= min(n, p) <= (_SPARSE_GRAM if options.storage.is_sparse else _DENSE_GRAM)
    gram_bytes = 3 * itemsize * min(rows, size) ** 2 * may_end_early
    common_bytes = max(_working_set_bytes(steps, rows, options), gram_bytes)
    common_bytes += 3 * path_bytes * keeps_path
    require_budget("fit", common_bytes + member_bytes, budget)
    most = _GROUP_BYTES if budget is None else min(_GROUP_BYTES, budget - common_bytes)
    n_groups = -(-n_members // min(max(1, most // member_bytes), sharers or 1))
    group = -(-n_members // n_groups)

    # An eager call compiles only what it runs, and one plan lets all `l1_ratio`s share that.
    is_lazy = outside_any_transform() and not repeated
    # Few fits need the next two kinds of step, so they are postponed with the general solver.
    if not postpones and group > 1 and isinstance(last := steps[-1], SharedHessian):
        steps.append(OwnHessians(last.size, last.max_support, last.max_entering))
    if not postpones and (is_lazy or _may_outgrow(steps[-1], rows, size, options)):
        steps += _beyond_the_rows(steps[-1], rows, size, options)
    is_delicate = not options.recipe.kind.is_convex and n <= _STEADY_ROWS
    solver = Newton if options.recipe.kind.is_separable else Accelerated
    steps.append(solver(ANY, 1 + _STEADY_SUPPORT if is_delicate else 0, ANY))
    group_bytes = common_bytes + group * member_bytes
    plan = Plan(shape, tuple(steps), group, n_groups, 1, group_bytes, postpones, budget)
    if may_end_early:
        holds_paths = options.recipe.has_refit or (keeps_path and batches_are_wide())
        plan = dataclasses.replace(plan, may_end_early=True, holds_paths=holds_paths)
        state = itemsize * n_classes * _PAUSED_VECTORS * (size + rows) + path_bytes * holds_paths
        held = 2 * state * n_members * (n_groups > 1)  # before a leg, and after it
        if held <= max(_GROUP_BYTES, 4 * options.storage.matrix_bytes(n, p, options.tol.dtype)):
            plan = dataclasses.replace(plan, paused_bytes=held)
    return dataclasses.replace(plan, takes_turns=options.storage.is_sharded).widened_to(budget)


def plan_outcomes(
    shape: tuple[int, int], options: PathOptions, n_lambdas: int, count: int, budget: int | None
) -> Plan | None:
    """For each group of so many outcomes; None where they would gain nothing from sharing steps.

    A group works on the features that any member selects, which `max_features` does not bound.
    """
    (n, p), most = shape, group_size(count, _MOST_OUTCOMES)
    may_share = options.max_features is None and not options.family.joint_loss
    if not may_share or _largest_group(n, p, options, most, True) != most:
        return None
    path_bytes = 3 * n_lambdas * (p + 1) * options.tol.dtype.itemsize
    for size in range(most, 1, -1):
        plan = plan_path(shape, options, n_lambdas, size, repeated=True)
        n_bytes = plan.group_bytes + size * path_bytes
        if plan.n_groups == 1 and n_bytes <= (budget or n_bytes):
            return dataclasses.replace(plan, group_bytes=n_bytes)
    return None


def seldom_needs_general(options: PathOptions) -> bool:
    """Whether a study should `postpone`. Only a lasso's support is sure to fit a faster step."""
    kind = options.recipe.kind
    is_usual = kind.is_convex and kind.is_separable and not options.family.joint_loss
    return is_usual and not options.storage.is_sparse and bool(options.l1_ratio == 1)


def _largest_group(
    n: int, p: int, options: PathOptions, n_members: int, repeated: bool
) -> int | None:
    """The most members that share products and a Hessian, or None where the rows are too few."""
    if options.recipe.kind.needs_isotropic_step:  # each member's own scales set its metric
        return 1
    few = _FEW_ROWS if repeated or batches_are_wide() else _FEW_ROWS_FOR_A_CALL
    if n <= few and n < 4 * (p + 1):
        return None
    if batches_are_wide():
        return n_members
    if options.storage.is_sparse:  # a product costs as much for each member
        return 1
    widest = _WIDEST_GROUP if options.recipe.kind.is_convex else _WIDEST_CONCAVE_GROUP
    return n_members if p <= widest * n else 1


def _largest_support(size: int, options: PathOptions) -> int:
    """A walk passes `max_features` by up to a block, and a pilot knows no such limit."""
    if options.max_features is None or options.recipe.has_pilot:
        return size
    return min(size, 4 * options.max_features + 64)


def _largest_dense(n: int, options: PathOptions) -> int:
    """The most columns that a step may hold as a dense matrix."""
    return max(_MOST_DENSIFIED // n, 16) if options.storage.is_sparse else ANY


def _capacities(largest: int, ratio: float = 2.7, least: int = 128) -> list[int]:
    """Those below it. A step costs by its capacity, so a small support runs in a small one."""
    smaller = (8 * round(largest / ratio**power / 8) for power in (2, 1))
    return [capacity for capacity in smaller if capacity >= least]


def _quasi_newton(largest: int, size: int, least: int = 128) -> list[Step]:
    room = ANY if largest == size else largest - _ENTERING
    smaller = (QuasiNewton(own, ANY, own, _PATIENT) for own in _capacities(largest, least=least))
    return [*smaller, QuasiNewton(largest, room, ANY, _PATIENT)]


def _hessians(largest: int, size: int) -> list[Step]:
    largest = min(largest, _LARGEST_HESSIAN)
    smaller = (SharedHessian(own, ANY, own) for own in _capacities(largest))
    return [*smaller, SharedHessian(largest, ANY if largest == size else largest - 1, ANY)]


def _reweighted(largest: int, size: int) -> list[Step]:
    """Few supports reach half the largest. Among collinear columns, few candidates enter."""
    half = 8 * (largest // 16)
    smaller = [Reweighted(own, 3 * own // 4, 5 * own // 2) for own in _capacities(half, least=96)]
    smaller += [Reweighted(half, 3 * half // 4, ANY)] * (half >= 128)
    return [*smaller, Reweighted(largest, ANY if largest == size else largest - 1, ANY)]


def _active_sets(largest: int, size: int) -> list[Step]:
    rooms = {slots: slots - _ENTERING for slots in _capacities(largest, 1.5)}  # it costs their cube
    rooms[largest] = ANY if largest == size else largest - 1
    return [ActiveSet(min(size, own + _CANDIDATES), rooms[own], ANY, own) for own in rooms]


def _cheaper_first(hessians: list[Step], n: int, group: int) -> list[Step]:
    """On a CPU, a dear Hessian waits until the quasi-Newton step has spent what it would cost."""
    if group > 1:
        hessians = [dataclasses.replace(step, patience=_MISFIT) for step in hessians]
    trials = []
    for step in [] if batches_are_wide() else hessians:
        # An easy block, in quasi-Newton turns, as fitted on a CPU. Columns that slow those turns
        # also slow a Hessian, and more so one that must suit a group.
        setting_up = (step.size / 2 + step.size**2 / n) / max(group, 8)
        if (cost := int(setting_up + BLOCK * (3 + 15 * step.size / n))) >= _WORTH_A_TRIAL:
            turns = cost * (5 if group == 1 else 12)
            trials.append(QuasiNewton(step.size, step.max_support, step.max_entering, turns))
    n_cheap = len(hessians) - len(trials)
    return [*hessians[:n_cheap], *trials, *hessians[n_cheap:]]


def _may_outgrow(step: Step, n: int, size: int, options: PathOptions) -> bool:
    """Only a ridge term, or groups, let a support be larger than the number of rows."""
    has_ridge = is_traced(options.l1_ratio) or bool(options.l1_ratio < 1)
    is_lasso = options.recipe.kind.is_separable and not has_ridge
    most = n * options.family.n_members if is_lasso else size
    return step.size < min(_largest_support(size, options), most)


def _beyond_the_rows(largest: Step, n: int, size: int, options: PathOptions) -> list[Step]:
    """For a support that outgrows the `largest` step so far."""
    if largest.max_support == ANY or options.recipe.kind.needs_isotropic_step:
        return []
    smaller = [QuasiNewton(4 * n, ANY, 4 * n, _PATIENT)] * (8 * n < size)
    return [*smaller, QuasiNewton(size, ANY, ANY, _PATIENT)]


def _working_set_bytes(steps: list[Step], n: int, options: PathOptions) -> int:
    dtype, storage = options.tol.dtype, options.storage
    sides = (
        min(step.size, n) if isinstance(step, Reweighted) else step.size
        for step in steps
        if not step.is_trial
    )
    factorised = max(sides, default=0)
    largest = max(step.size for step in steps)
    if storage.is_plain and options.family.n_members == 1:
        return 3 * dtype.itemsize * largest * (n + largest)
    gathered = storage.matrix_bytes(n, largest, dtype) if storage.is_sparse else 0
    dense = factorised if storage.is_sparse else largest
    return 3 * dtype.itemsize * (dense * n + factorised**2) + 2 * gathered


def _member_floats(n: int, size: int, proposed: int) -> int:
    """Only the general solver's proposals hold every coordinate."""
    return (BLOCK + 24) * size + (4 * BLOCK + 6) * proposed + (3 * BLOCK + 12) * n


def general_bytes(shape: tuple[int, int], options: PathOptions) -> int:
    """About what the general solver holds for one fit, besides the copies of X."""
    n, size = shape[0], shape[1] + 1
    floats = options.family.n_members * _member_floats(n, size, size) + 2 * n * min(size, 128)
    return options.tol.dtype.itemsize * floats
