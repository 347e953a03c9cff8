"""The inner step for a group whose members are too unlike to share a Hessian.

Near separation, or where single rows dominate some columns, the curvature lies in a few rows, which
some fold lacks. The members then take turns, so only one Hessian is held at a time.
"""

import jax
import jax.numpy as jnp
from jax import lax

from jaxsparse._path.problem import Problem
from jaxsparse._path.steps.shared_hessian import SharedHessian
from jaxsparse._path.steps.step import Block, Proposal, Step


class OwnHessians(Step):
    """`SharedHessian`, for each member as a group of one."""

    def __str__(self) -> str:
        return f"a Hessian each on {self.size - 1}"

    def solve(self, problem: Problem, block: Block, score: jax.Array) -> Proposal:
        alone = SharedHessian(self.size, self.max_support, self.max_entering)

        def in_turn(n_wanted: jax.Array, number: jax.Array) -> tuple[jax.Array, Proposal]:
            start, before = block.start.member(number), block.before.member(number)
            request = block._replace(n_wanted=n_wanted, start=start, before=before)
            own = alone.solve(problem.member(number), request, score)
            # Nothing stands beyond a lambda at which any member gave up.
            return jnp.minimum(n_wanted, own.solved + 1), own

        _, each = lax.scan(in_turn, block.n_wanted, jnp.arange(problem.n_fits, dtype=jnp.int32))
        coef, eta, failure = (
            field[:, :, 0].swapaxes(0, 1) for field in (each.coef, each.eta, each.failure)
        )
        return Proposal(coef, eta, jnp.min(each.solved), jnp.max(each.n_steps, axis=0), failure)
