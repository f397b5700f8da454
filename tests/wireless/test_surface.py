import itertools

import numpy as np
import pytest
import torch

import mcnn_bridge as mcnn
from comparisons.classical_beamforming import alternation, rician_channels, sum_rate, weighted_mmse
from mcnn_bridge.wireless import connected, links, optimize_ris
from mcnn_bridge.wireless.objectives import OBJECTIVES
from tests.support import C64, close


def draw(antennas=3, users=2, elements=12, snr_db=10, count=6):
    return rician_channels(np.random.default_rng(0), count, antennas, users, elements, snr_db)


def seen(design, direct, reflected, incident):
    return direct + reflected * design.phases[..., None, :] @ incident


@pytest.mark.parametrize("snr_db", [-100, 0, 80])
@pytest.mark.parametrize("blocked", [0, 1])
def test_one_user_meets_the_closed_form(snr_db, blocked):
    direct, reflected, incident = draw(1, 1, snr_db=snr_db)
    gain = ((1 - blocked) * abs(direct) + abs(reflected) @ abs(incident))[:, 0, 0] ** 2
    close(optimize_ris((1 - blocked) * direct, reflected, incident).rate / np.log1p(gain) * np.log(2), 1, 1e-9)


@pytest.mark.parametrize("kind", OBJECTIVES.values())
@pytest.mark.parametrize(
    "link", [links.Diagonal(), links.Connected(), links.Analog(2)], ids=lambda each: type(each).__name__
)
def test_the_gradient(kind, link):
    h_d, h_r, g = map(torch.as_tensor, draw(snr_db=0))
    data = {links.Diagonal: (h_d, h_r, g), links.Connected: (h_d, *connected.grouped(h_r, g, 3))}.get(type(link), [h_d])
    objective = kind(link, data, 0.5 + torch.rand(6, 2, dtype=torch.float64))
    points = tuple(x + torch.randn_like(x) for x in objective.first_starts()[0])
    assert mcnn.check_gradient(objective.loss, points, objective.manifolds, args=objective.args, grad=True)


@pytest.mark.parametrize(("antennas", "users"), [(3, 2), (2, 4)])
@pytest.mark.parametrize("snr_db", [-10, 10, 30])
def test_the_design_is_feasible_stationary_and_beats_the_alternation(antennas, users, snr_db):
    channels = draw(antennas, users, snr_db=snr_db)
    design = optimize_ris(*channels)
    close(abs(design.phases), 1)
    close(np.linalg.norm(design.precoder, axis=(1, 2)), 1)
    close(design.rate, sum_rate(h := seen(design, *channels), design.precoder), 1e-9)
    close(
        [sum_rate(each, weighted_mmse(each, w)) for each, w in zip(h, design.precoder, strict=True)], design.rate, 1e-6
    )
    assert (
        design.rate.mean()
        >= np.mean([alternation(*each, np.ones(12, complex), rounds=10) for each in zip(*channels, strict=True)]) - 1e-6
    )


def test_weights():
    direct, reflected, incident = draw()
    alone = optimize_ris(direct[:, 1:], reflected[:, 1:], incident)
    close(optimize_ris(direct, reflected, incident, weights=[0, 3]).rate, 3 * alone.rate, 1e-6)


def test_physical_units_and_tensors_give_the_same_design():
    direct, reflected, incident = draw()
    clean, scaled = optimize_ris(direct, reflected, incident), (1e-6 * direct, 1e-2 * reflected, 1e-4 * incident)
    physical = optimize_ris(*scaled, power=4, noise=4e-12)
    close(physical.rate, clean.rate, 1e-7)
    close(physical.phases, clean.phases, 1e-3)
    close(physical.precoder, 2 * clean.precoder, 1e-3)
    single = optimize_ris(*(torch.as_tensor(each[2]).to(C64) for each in scaled), noise=1e-12)
    assert (single.phases.dtype, single.phases.shape, single.rate.shape) == (C64, (12,), ())
    close(single.rate, clean.rate[2])


@pytest.mark.parametrize("bits", [None, 2])
def test_degenerate_channels(bits):
    direct, reflected, incident = draw(count=4)
    direct[0] = reflected[0] = incident[1] = direct[2, 0] = reflected[2, 0] = 0
    direct[3, 1], reflected[3, 1] = direct[3, 0], reflected[3, 0]
    design = optimize_ris(direct, reflected, incident, bits=bits)
    close(abs(design.phases), 1)
    close(np.linalg.norm(design.precoder, axis=(1, 2)), 1)
    close(design.rate, sum_rate(seen(design, direct, reflected, incident), design.precoder), 1e-9)
    # Of two users with one channel, it is best to serve one.
    assert design.rate[3] > 0.98 * optimize_ris(direct[3, :1], reflected[3, :1], incident[3], bits=bits).rate
    assert optimize_ris(direct[:0], reflected[:0], incident[:0], bits=bits).phases.shape == (0, 12)


@pytest.mark.parametrize("bits", [1, 2])
def test_the_grid_against_rounding_and_exhaustive_search(bits):
    direct, reflected, incident = draw(2, 1, 6, count=40)
    grid, reflected = np.exp(2j * np.pi * np.arange(2**bits) / 2**bits), 10 * reflected

    def rates(phases):
        return np.log2(1 + np.linalg.norm(direct + reflected * phases @ incident, axis=-1) ** 2).max(1)

    best = rates(np.array(list(itertools.product(grid, repeat=6))))
    free, found = (optimize_ris(direct, reflected, incident, bits=each) for each in (None, bits))
    rounded = rates(grid[abs(free.phases[:, None, :, None] - grid).argmin(-1)])
    assert np.isin(found.phases, [1, 1j, -1, -1j][:: 3 - bits]).all()
    assert (rounded - 1e-8 <= found.rate).all() and (found.rate <= best + 1e-8).all()
    assert (best - found.rate).mean() < (best - rounded).mean() / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"incident": np.ones((3, 12))}, "incident must end in"),
        ({"reflected": np.ones((12, 2))}, "reflected must end in"),
        ({"direct": np.full((2, 3), np.inf)}, "direct has non-finite"),
        ({"direct": np.ones((5, 2, 3))}, "broadcast"),
        ({"weights": [1, 2, 3]}, "weights must end in"),
        ({"weights": [1, -1]}, "weights must be at least"),
        ({"noise": -90}, "noise must be positive"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        optimize_ris(**dict(zip(("direct", "reflected", "incident"), draw(), strict=True)) | changes)


@pytest.mark.parametrize("snr_db", [0, 20, 40, 160])
def test_with_one_antenna_it_is_best_to_serve_one_user(snr_db):
    direct, reflected, incident = draw(1, 4, 8, snr_db, count=30)
    gains = (abs(direct) + 10 * abs(reflected) @ abs(incident))[..., 0] ** 2
    assert (optimize_ris(direct, 10 * reflected, incident).rate >= np.log2(1 + gains.max(1)) - 1e-3).all()


def test_more_users_never_cost_much():
    direct, reflected, incident = draw(2, 4, 16, 30, count=10)
    pairs = np.array(list(itertools.combinations(range(4), 2)))
    best = optimize_ris(direct[:, pairs], 10 * reflected[:, pairs], incident[:, None]).rate.max(1)
    assert (optimize_ris(direct, 10 * reflected, incident).rate / best).mean() > 0.998


def test_at_a_high_snr_a_silent_user_hides_no_gain():
    """Zero-forcing for the two users that it serves, tuned from its own phases, does no better."""
    direct, reflected, incident = map(torch.as_tensor, draw(2, 4, 8, 60, count=50))
    design = optimize_ris(direct, 10 * reflected, incident)
    served = design.precoder.norm(dim=1).topk(2).indices[..., None]

    def loss(phases, direct, reflected, incident):
        beams = torch.linalg.inv(direct + reflected * phases[:, None] @ incident)
        return -(1 + 0.5 / beams.abs().square().sum(1)).log2().sum(1)

    data = direct.take_along_dim(served, 1), 10 * reflected.take_along_dim(served, 1), incident
    rival = -mcnn.minimize(loss, design.phases, mcnn.ComplexCircle(), args=data, confirm=False).fun
    assert design.converged.all() and (design.rate > rival - 1e-3).all()
