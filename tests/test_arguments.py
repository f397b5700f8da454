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
