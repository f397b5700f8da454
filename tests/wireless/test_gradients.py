"""The rates follow their inputs, as finite differences of whole designs show. Nothing else drops a gradient."""

import numpy as np
import pytest
import torch

from mcnn_bridge import ica, wireless
from tests.support import normal


def agrees_with_differences(rate, *inputs, step=3e-4):
    """Along one direction for each input, on either side, since on the other a design may jump to another optimum.

    The inputs stay tracked, since only then is a design solved accurately.
    """
    here = rate(*[each.requires_grad_() for each in inputs]).sum()

    def agrees(moved, gradient):
        across = torch.randn_like(gradient)
        way = gradient / gradient.norm() + across / across.norm() / 2
        slopes = ((rate(*[x + t * way if x is moved else x for x in inputs]).sum() - here) / t for t in (step, -step))
        return any(abs(slope - (gradient.conj() * way).real.sum()) < 3e-3 * gradient.norm() for slope in slopes)

    return all(map(agrees, inputs, torch.autograd.grad(here, inputs)))


def numbers(*values):
    return torch.tensor(values, dtype=torch.float64)


@pytest.mark.parametrize("connection", ["full", "partial"])
@pytest.mark.parametrize("field", ["rate", "digital_rate"])
def test_hybrid_rates(field, connection):
    def rate(channel, snr_db):
        return getattr(wireless.hybrid_beamforming(channel, 2, 2, snr_db=snr_db, connection=connection), field)

    assert agrees_with_differences(rate, normal(2, 4, 8), numbers(0, 5))


def test_the_rate_with_a_surface():
    def rate(direct, reflected, incident, weights, power, noise):
        return wireless.optimize_ris(direct, reflected, incident, weights=weights, power=power, noise=noise).rate

    channels = (normal(2, 3), normal(2, 6), normal(6, 3) / 3)
    assert agrees_with_differences(rate, *channels, numbers(1, 1.5), numbers(2)[0], numbers(0.5)[0])


def test_what_has_no_derivative_says_so():
    channel, mixtures = normal(4, 8).requires_grad_(), (normal(2, 500) ** 3).requires_grad_()
    parts = [
        wireless.hybrid_beamforming(channel, 2, 2, 0).analog_precoder,
        wireless.hybrid_beamforming(channel, 2, 2, 0, method=wireless.hybrid.METHODS[-1]).rate,
        wireless.optimize_ris(channel[:2, :3], normal(2, 6), normal(6, 3)).phases,
        ica.separate(mixtures).sources,
    ]
    for part in parts:
        with pytest.raises(RuntimeError, match="derivative"):
            part.real.sum().backward()


def test_numpy_channels_keep_the_gradient_of_a_number():
    snr_db = numbers(0)[0].requires_grad_()
    wireless.hybrid_beamforming(np.ones((1, 4), complex), 1, 1, snr_db).rate.backward()
    # The rate is log₂(1 + 4 snr).
    assert snr_db.grad.item() == pytest.approx(0.8 * np.log2(10) / 10)


@pytest.mark.parametrize("options", [{"objective": "max-min"}, {"objective": "capacity"}, {"group_size": 4}])
def test_the_other_rates_with_a_surface(options):
    def rate(direct, reflected, incident, user_noise):
        return wireless.optimize_ris(direct, reflected, incident, user_noise=user_noise, **options).rate

    assert agrees_with_differences(rate, normal(2, 2), normal(2, 4), normal(4, 2) / 3, numbers(1, 0.5))


def test_the_rates_of_several_users_and_of_a_wide_band():
    assert agrees_with_differences(lambda h: wireless.multiuser_hybrid(h, 2).rate, normal(2, 12))
    options = {"wideband": True, "water_filling": True}
    assert agrees_with_differences(lambda h: wireless.hybrid_beamforming(h, 2, 2, 0, **options).rate, normal(2, 4, 8))
