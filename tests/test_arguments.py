"""Arguments of one kind are taken, and refused, alike by every function."""

import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from mcnn_bridge import wireless

CIRCLE = mcnn.ComplexCircle()
DRAWS = {
    "random": lambda generator: CIRCLE.random(3, generator=generator),
    "clustered_channel": lambda generator: wireless.clustered_channel(2, 4, 4, generator=generator),
}


@pytest.mark.parametrize("draw", DRAWS.values(), ids=DRAWS)
def test_numpy_s_generator_sets_the_draw(draw):
    first, again, other = (draw(np.random.default_rng(seed)) for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.equal(first, other)


@pytest.mark.parametrize("draw", [*DRAWS.values(), lambda each: mcnn.check_manifold(CIRCLE, 3, generator=each)])
def test_a_seed_is_no_generator(draw):
    with pytest.raises(TypeError, match="default_rng"):
        draw(7)


@pytest.mark.parametrize("given", ["other", ["polar"], None], ids=str)
@pytest.mark.parametrize(
    "call",
    [
        mcnn.ComplexStiefel,
        mcnn.nn.ComplexMSELoss,
        mcnn.solvers.ConjugateGradient,
        lambda given: wireless.clustered_channel(1, 4, 4, array=given),
        lambda given: wireless.optimize_ris(*np.ones((3, 1, 1)), objective=given),
        lambda given: wireless.hybrid_beamforming(np.eye(2), 1, 1, 0, connection=given),
        lambda given: mcnn.ica.separate(np.eye(2, 9), method=given),
    ],
)
def test_a_wrong_choice_is_shown_the_right_ones(call, given):
    with pytest.raises(ValueError, match=r"must be one of '[a-z-]+', .*; got"):
        call(given)
