"""The numbers that steer each problem. They live on the host, and the compiled rules read them one problem at a time.

Lengths and curvatures are in a problem's own scale (see scaling.py), where a typical curvature is 1.
"""

import enum

import numpy as np


class Exit(enum.IntEnum):
    """Why a descent ended."""

    RUNNING = 0
    #: The gradient meets the tolerance.
    TOLERANCE = enum.auto()
    #: The gradient is no more than rounding explains.
    ROUNDING = enum.auto()
    #: The trials of this stage are used up.
    CHECKPOINT = enum.auto()
    #: Tiny steps do not lower the gradient, so its rounding may be more than was estimated.
    JITTER = enum.auto()
    #: Factors have grown or shrunk so much that their scale, and what the method has learnt, are of no use.
    RESIZED = enum.auto()
    NO_PROGRESS = enum.auto()
    MAX_ITER = enum.auto()
    MAX_TIME = enum.auto()
    NOT_FINITE = enum.auto()
    STOPPED = enum.auto()
    KINK = enum.auto()
    #: Descents from nearby points keep ending at different costs.
    UNRESOLVED = enum.auto()
    RANDOM = enum.auto()
    #: `gtol` is below rounding.
    UNREACHABLE = enum.auto()
    UNBOUNDED = enum.auto()
    INFEASIBLE = enum.auto()
    #: `max_iter` came before any feasible point.
    STILL_OUTSIDE = enum.auto()
    #: The multipliers do not settle.
    UNSETTLED = enum.auto()


#: These only end a stage.
PAUSES = (Exit.CHECKPOINT, Exit.JITTER, Exit.RESIZED)


class Verdict(enum.IntEnum):
    """Where a second descent ended, against the first."""

    SAME = 0
    LOWER = enum.auto()
    HIGHER = enum.auto()
    #: It has to be repeated in another scale or at another tolerance.
    AGAIN = enum.auto()


#: What is measured of a step s from x to y. G is the gradient and P the scale.
TRIAL = np.dtype(
    [
        ("cost", float),  # f(y)
        ("slope", float),  # ⟨G(x), s⟩
        ("end_slope", float),  # ⟨G(y), s⟩
        ("length", float),  # ⟨s, P⁻¹s⟩
        ("grad_norm", float),  # ‖G(y)‖
        ("decrement", float),  # ⟨G(y), PG(y)⟩
        ("residual", float),  # ‖PG(y)‖ over the size of the point, as a root mean square over the factors
        ("predicted", float),  # the change of cost in a method's model
        ("model_length", float),  # the length of s in that model's norm
        ("radius", float),  # the length that it was allowed
    ]
)

RECORD = np.dtype(
    [
        # The problem's number in the whole run, and within its wave.
        ("problem", int),
        ("slot", int),
        # At the current point, as in TRIAL.
        ("cost", float),
        ("grad_norm", float),
        ("decrement", float),
        ("residual", float),
        # The stopping rule.
        ("exit", int),
        ("tol", float),
        ("gtol", float),
        ("goal", float),  # a gradient times the point's size that is small enough, whatever the curvature
        ("max_iter", int),
        ("nit", int),
        ("nfev", int),
        ("trials", int),
        ("min_curvature", float),  # the least recent curvature along a step
        ("max_curvature", float),  # the largest
        ("unit", float),  # ⟨x, P⁻¹x⟩: the change of cost over the size of the point
        ("eps", float),  # the relative rounding of the point and of the cost
        ("floor", float),  # the residual that rounding explains
        ("noise", float),  # the change of cost that rounding explains, beyond that of the cost's own size
        ("measured", bool),  # whether those two were measured, or only estimated
        ("strict", bool),  # whether to go on below the floor, while there is progress
        ("best_cost", float),
        ("best_residual", float),
        ("idle", int),  # trials since either improved
        ("jitter", int),  # tiny steps since the residual improved
        ("kinks", int),
        ("resized", bool),
        # A second descent counts its steps only once it is below the bar, which is the cost of the first.
        ("bar", float),
        ("spare_steps", int),
        ("reach", float),
        # Both are 0 once a smaller start has been considered.
        ("start_cost", float),
        ("start_unit", float),
        ("nudged", bool),
        ("equilibrated", bool),
        ("repeated", bool),
        ("phase_free", bool),
        ("doubts", int),  # how many more second descents must agree
        ("verdict", int),
        ("change", float),  # the second end's cost, less the first's
        ("margin", float),  # the difference of costs that the verdict allowed
        # The augmented Lagrangian, whose rounds each set `tol` and `max_iter` for themselves.
        ("accuracy", float),  # the user's tolerance
        ("budget", int),  # the user's max_iter
        ("rounds", int),
        ("cost_span", float),  # from its gradient
        ("haven_cost", float),  # the least cost of a feasible point
        ("doubted_cost", float),  # the cost before the last second descent
        ("stalls", int),  # the rounds that ended far from stationary
        ("shrunk", bool),  # whether the point is much smaller than its size, and the terms show it
        ("least_at_origin", bool),  # whether the origin is feasible, with a cost of 0 and no slope
        ("round_start", int),  # the trials before this round
        ("pace", int),
        ("held", bool),  # whether a constraint has ever been active
        ("share", float),  # of the way from the start to the true bounds
        ("stagnant", int),  # the rounds since the terms' errors fell
        ("confirmed", bool),
        ("retreats", int),  # how often it went back to a feasible point
        # A method's ruling on the last trial.
        ("accepted", bool),
        ("failed", bool),
        ("factor", float),  # by which to multiply a rejected step, or what the method needs of an accepted one
        # The line search: both ends of its bracket, in units of the step on trial.
        ("attempts", int),
        ("low", float),
        ("low_slope", float),
        ("low_change", float),
        ("high", float),
        ("high_slope", float),
        ("high_change", float),
    ],
    align=True,
)


def rounding(records: np.ndarray) -> np.ndarray:
    """A difference of costs that rounding explains."""
    return 4 * (records["noise"] + records["eps"] * abs(records["cost"]))


def meets_gtol(records: np.ndarray) -> np.ndarray:
    return records["grad_norm"] <= records["gtol"]
