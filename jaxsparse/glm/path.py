"""The outer loop: walk down the lambdas in blocks, and certify every point.

Each round screens a working set, lets an inner step propose a block of solutions on it, checks
them against all p features in one product, and goes on from the first that fails. The inner
steps only propose, so they can change the speed but never the answer.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._core.batching import select
from jaxsparse._core.status import Status
from jaxsparse.families import GAUSSIAN
from jaxsparse.glm.block import Block, Proposal
from jaxsparse.glm.newton import proximal_newton
from jaxsparse.glm.options import Options
from jaxsparse.glm.problem import Point, Problem
from jaxsparse.glm.separation import is_separated
from jaxsparse.glm.working_set import choose_tier, plan_tiers, propose, screen

_BLOCK = 8
# Rounds in a row that may certify nothing before the general solver takes over.
_MAX_SETBACKS = 8
_STRIDE, _MAX_STRIDES = 0.9, 100


class Path(NamedTuple):
    """A group's certified points. Every array starts with the axes (L, G)."""

    kept: Any
    kkt: jax.Array
    status: jax.Array


class _Limit(NamedTuple):
    """Each member's last point within `max_features`."""

    n_valid: jax.Array  # (G,)
    coef: jax.Array  # (G, P)


class _Walk(NamedTuple):
    position: jax.Array
    last: Point
    before: Point
    setbacks: jax.Array
    steps_here: jax.Array  # spent on the lambda at `position`
    path: Path
    limit: _Limit | None


def workspace_bytes(n: int, size: int, max_features: int | None, itemsize: int) -> int:
    """About what `solve_path` holds for a group of one, besides the columns and what it keeps."""
    largest = plan_tiers(n, size, max_features)[-1].size
    return itemsize * (3 * largest * (n + largest) + member_floats(n, size))


def member_floats(n: int, size: int) -> int:
    """About how many more numbers `solve_path` holds for each member of its group."""
    return (5 * _BLOCK + 30) * size + (3 * _BLOCK + 12) * n


def solve_path(
    problem: Problem,
    start: Point,
    lambdas: jax.Array,
    options: Options,
    extract: Callable[[Point], Any],
    *,
    may_separate: bool,
) -> Path:
    """Solve at decreasing `lambdas`, and keep `extract(point)` of each solution.

    `may_separate` is False where every column is known to carry a penalty at every lambda.
    """
    size, n = problem.columns.shape
    n_lambdas, width = len(lambdas), min(_BLOCK, len(lambdas))
    tiers = plan_tiers(n, size, options.max_features) if problem.concavity is None else []
    padded = jnp.pad(lambdas, (0, width), mode="edge")
    rows = jnp.arange(width, dtype=jnp.int32)

    def unfinished(walk: _Walk) -> jax.Array:
        # A NaN lambda marks invalid input.
        wanted = (walk.position < n_lambdas) & (lambdas[0] >= 0)
        return (
            wanted if walk.limit is None else wanted & jnp.any(walk.limit.n_valid == walk.position)
        )

    def advance(walk: _Walk) -> _Walk:
        block = Block(
            lax.dynamic_slice_in_dim(padded, walk.position, width),
            jnp.where(unfinished(walk), jnp.minimum(width, n_lambdas - walk.position), 0),
            options.max_steps - walk.steps_here,
            walk.last,
            walk.before,
        )
        proposal, general = Proposal.empty(block), jnp.bool_(True)
        if tiers:
            score = screen(problem, block)
            gave_up = (walk.setbacks >= _MAX_SETBACKS) | (block.max_steps <= 0)
            choice = jnp.where(gave_up, len(tiers), choose_tier(problem, tiers, score))
            proposal, general = propose(problem, block, tiers, score, choice), choice == len(tiers)
        proposal, failure = _fill_generally(problem, block, proposal, general, options)

        points = Point(block.lambdas, proposal.coef, proposal.eta, problem.gradient(proposal.eta))
        violation = jax.vmap(problem.violation)(points.coef, points.gradient, points.lam)
        converged = violation <= jax.vmap(problem.certificate.threshold)(points.lam)
        # The general solver's word is final, converged or not.
        final = (jnp.all(converged, axis=1) | general) & (rows < proposal.solved)
        n_final = jnp.min(jnp.where(final, width, rows))

        status = _status(problem, points, converged, failure, may_separate)
        kkt = violation / problem.certificate.g0[None]
        path = jax.tree.map(
            lambda whole, part: lax.dynamic_update_slice_in_dim(whole, part, walk.position, 0),
            walk.path,
            Path(jax.vmap(extract)(points), kkt, status),
        )

        # A point that failed is the best start for itself, unless its inner step diverged.
        resume = jnp.minimum(n_final, block.n_wanted - 1)
        sane = (resume < proposal.solved) | _is_no_worse(problem, points, resume, walk.last)
        last, before = _last_two(walk, points, jnp.where(sane, resume, resume - 1))
        stuck = n_final == 0
        return _Walk(
            walk.position + n_final,
            last,
            before,
            jnp.where(stuck, walk.setbacks + jnp.where(sane, 1, _MAX_SETBACKS), 0),
            jnp.where(stuck & (proposal.solved == 0), walk.steps_here + proposal.steps, 0),
            path,
            _track_limit(walk, points, n_final, options.max_features),
        )

    zero = jnp.int32(0)
    start = start._replace(lam=jnp.maximum(start.lam, lambdas[0]))
    per_member = problem.certificate.g0
    blank = Path(extract(start), per_member, per_member.astype(jnp.int32))
    path = jax.tree.map(lambda leaf: jnp.zeros((len(padded), *leaf.shape), leaf.dtype), blank)
    limit = None if options.max_features is None else _Limit(path.status[0], start.coef)
    end = lax.while_loop(unfinished, advance, _Walk(zero, start, start, zero, zero, path, limit))
    path = jax.tree.map(lambda leaf: leaf[:n_lambdas], end.path)
    if end.limit is not None:
        path = _repeat_last_valid(problem, lambdas, path, end.limit, extract)
    return path


def solve_generally(
    problem: Problem, start: Point, max_steps: jax.Array, *, may_separate: bool = False
) -> tuple[Point, jax.Array, jax.Array]:
    """The solution at `start.lam` by the general solver alone, with its kkt and status."""
    point, failure, _ = proximal_newton(problem, start, max_steps)
    return point, *judge(problem, point, failure, may_separate=may_separate)


def judge(
    problem: Problem, point: Point, failure: jax.Array, *, may_separate: bool
) -> tuple[jax.Array, jax.Array]:
    """Each member's kkt and status, which is `failure` if it misses its certificate."""
    violation = problem.violation(point.coef, point.gradient, point.lam)
    converged = violation <= problem.certificate.threshold(point.lam)
    as_block = jax.tree.map(lambda leaf: leaf[None], point)
    status = _status(problem, as_block, converged[None], failure[None], may_separate)[0]
    return violation / problem.certificate.g0, status


def _status(
    problem: Problem, points: Point, converged: jax.Array, failure: jax.Array, may_separate: bool
) -> jax.Array:
    """The verdict on a block of points, (K, G)."""
    status = jnp.where(converged, Status.CONVERGED.value, failure)
    if may_separate and problem.family != GAUSSIAN:
        separated = lax.map(lambda point: is_separated(problem, point), points)
        status = jnp.where(separated, Status.SEPARATED.value, status)
    doubt = problem.certificate.doubt[None]
    return jnp.where(doubt == Status.CONVERGED.value, status, doubt)


def _fill_generally(
    problem: Problem, block: Block, proposal: Proposal, wanted: jax.Array, options: Options
) -> tuple[Proposal, jax.Array]:
    """Fill the block by `proximal_newton`, if `wanted`. Also returns why each point may fail."""

    def unfinished(state: tuple[Proposal, jax.Array, Point]) -> jax.Array:
        proposal, _, point = state
        more = wanted & (proposal.solved < block.n_wanted)
        if options.max_features is None:
            return more
        # Points past the limit are thrown away, and are the dearest.
        past = jnp.all(_too_many(point.coef, options.max_features)) & (proposal.solved > 0)
        return more & ~past

    def solve_next(state: tuple[Proposal, jax.Array, Point]) -> tuple[Proposal, jax.Array, Point]:
        proposal, failure, point = state
        row = proposal.solved
        max_steps = jnp.where(row == 0, block.max_steps, options.max_steps)
        max_steps = jnp.where(unfinished(state), max_steps, 0)
        point, status, steps = _descend_to(problem, point, block.lambdas[row], max_steps)
        return proposal.extend(point, wanted, steps), failure.at[row].set(status), point

    failure = jnp.zeros(proposal.eta.shape[:2], jnp.int32)
    return lax.while_loop(unfinished, solve_next, (proposal, failure, block.start))[:2]


def _descend_to(
    problem: Problem, start: Point, lam: jax.Array, max_steps: jax.Array
) -> tuple[Point, jax.Array, jax.Array]:
    """`proximal_newton` at `lam`. A concave penalty's minimum depends on the start, so there a gap
    in the grid is crossed in short strides."""
    if problem.concavity is None:
        return proximal_newton(problem, start._replace(lam=lam), max_steps)

    def stride(state: tuple[Point, jax.Array, jax.Array]) -> tuple[Point, jax.Array, jax.Array]:
        point, _, count = state
        between = jnp.where(count < _MAX_STRIDES, jnp.maximum(_STRIDE * point.lam, lam), lam)
        point, status, _ = proximal_newton(problem, point._replace(lam=between), max_steps)
        return point, status, count + 1

    first = (start, jnp.zeros(len(start.coef), jnp.int32), jnp.int32(0))
    return lax.while_loop(lambda state: (state[0].lam > lam) | (state[2] == 0), stride, first)


def _is_no_worse(problem: Problem, points: Point, row: jax.Array, start: Point) -> jax.Array:
    """Judged by the objective, since a logistic gradient stays small however wild the point."""
    point = jax.tree.map(lambda field: field[row], points)
    return jnp.all(problem.objective(point, point.lam) <= 1.1 * problem.objective(start, point.lam))


def _last_two(walk: _Walk, points: Point, row: jax.Array) -> tuple[Point, Point]:
    """Row `row` of the block and the point before it, where -1 is the block's start."""

    def at(row: jax.Array, otherwise: Point) -> Point:
        return select(row >= 0, jax.tree.map(lambda field: field[row], points), otherwise)

    last = at(row, walk.last)
    return last, at(row - 1, select(last.lam < walk.last.lam, walk.last, walk.before))


def _too_many(coef: jax.Array, max_features: int) -> jax.Array:
    return jnp.count_nonzero(coef[..., 1:], axis=-1) > max_features


def _track_limit(
    walk: _Walk, points: Point, n_final: jax.Array, max_features: int | None
) -> _Limit | None:
    if walk.limit is None or max_features is None:
        return None
    rows = jnp.arange(len(points.lam), dtype=jnp.int32)[:, None]
    too_many = _too_many(points.coef, max_features)
    gained = jnp.min(jnp.where(too_many, rows, n_final), axis=0).clip(max=n_final)
    gained = jnp.where(walk.limit.n_valid == walk.position, gained, 0)
    latest = points.coef[gained - 1, jnp.arange(len(gained))]
    return _Limit(
        walk.limit.n_valid + gained, jnp.where(gained[:, None] > 0, latest, walk.limit.coef)
    )


def _repeat_last_valid(
    problem: Problem, lambdas: jax.Array, path: Path, limit: _Limit, extract: Callable[[Point], Any]
) -> Path:
    last = problem.point(lambdas[-1], limit.coef)
    violation = lax.map(lambda lam: problem.violation(last.coef, last.gradient, lam), lambdas)
    beyond = jnp.arange(len(lambdas), dtype=jnp.int32)[:, None] >= limit.n_valid[None]

    def fill(points: jax.Array, repeated: jax.Array) -> jax.Array:
        return jnp.where(jnp.expand_dims(beyond, range(2, points.ndim)), repeated[None], points)

    return Path(
        jax.tree.map(fill, path.kept, extract(last)),
        jnp.where(beyond, violation / problem.certificate.g0[None], path.kkt),
        jnp.where(beyond, Status.MAX_FEATURES.value, path.status),
    )
