"""What autograd derives from a manifold's metric and projection alone."""

from collections.abc import Callable

import geoopt
import torch
from torch import Tensor

from .._linalg import is_untracked, real_inner


def lowered(manifold: geoopt.Manifold, x: Tensor, u: Tensor) -> Tensor:
    """The C with Re tr(CᴴV) = ⟨U, V⟩ for every tangent V."""
    return _covector(lambda v: manifold.inner(x, u, v).sum(), u, keep_graph=not is_untracked(x, u))


def geometric_term(manifold: geoopt.Manifold, x: Tensor, egrad: Tensor, u: Tensor, euclidean: bool) -> Tensor:
    """What the geometry adds to the Euclidean Hessian's product with `u`, before `egrad2rgrad`.

    Extend each vector to a field by projecting it. These fields have no tangent Lie brackets at `x`, so with G the
    Riemannian gradient, Koszul's formula gives Hess f(U, V) = U(V f) − (U⟨V, G⟩ + V⟨U, G⟩ − G⟨U, V⟩) / 2.
    Under the Euclidean metric the last term vanishes, and what is left is the Weingarten map.
    """

    def derivative(function: Callable[[Tensor], Tensor], direction: Tensor) -> Tensor:
        covector = _covector(lambda move: function(x + move), u, keep_graph=True)
        return real_inner(covector, direction, 0).sum()

    def metric(a: Tensor, b: Tensor) -> Callable[[Tensor], Tensor]:
        return lambda y: manifold.inner(y, manifold.proju(y, a), manifold.proju(y, b)).sum()

    def form(v: Tensor) -> Tensor:
        total = derivative(lambda y: real_inner(egrad, manifold.proju(y, v), 0).sum(), u)
        if euclidean:
            return total
        g = manifold.egrad2rgrad(x, egrad)
        return total - (derivative(metric(v, g), u) + derivative(metric(u, g), v) - derivative(metric(u, v), g)) / 2

    return _covector(form, u, keep_graph=not (is_untracked(x, u) and is_untracked(egrad)))


def _covector(function: Callable[[Tensor], Tensor], like: Tensor, keep_graph: bool) -> Tensor:
    """The Euclidean gradient of `function` at zero."""
    with torch.enable_grad():
        value = function(zero := torch.zeros_like(like, requires_grad=True))
        if not value.requires_grad:
            return torch.zeros_like(like)
        return torch.autograd.grad(value, zero, create_graph=keep_graph, materialize_grads=True)[0]
