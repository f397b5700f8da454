import itertools

import numpy as np
import pytest
import scipy.io
import scipy.special
import torch

import mcnn_bridge as mcnn
from comparisons.classical_beamforming import mo_altmin
from mcnn_bridge import wireless
from mcnn_bridge.wireless import direct
from mcnn_bridge.wireless.hybrid import METHODS
from mcnn_bridge.wireless.wiring import Wiring
from tests.support import C64, C128, array, close, normal


def channels(count=6, n_tx=16, n_rx=4, **options):
    return wireless.clustered_channel(count, n_tx, n_rx, **{"dtype": C128, **options})


def rate_by_formula(h, f, w, snr_db):
    h, f, w = (array(each).astype(complex) for each in (h, f, w))
    through = np.linalg.pinv(w) @ h @ f @ (h @ f).conj().swapaxes(-1, -2) @ w
    return np.log2(np.linalg.det(np.eye(w.shape[-1]) + 10 ** (snr_db / 10) / f.shape[-1] * through).real)


def whole(design):
    return design.analog_precoder @ design.digital_precoder, design.analog_combiner @ design.digital_combiner


def test_the_channel_has_unit_power_and_follows_its_generator(device):
    first, second = (
        channels(2000, (2, 3), 4, dtype=d, generator=torch.Generator(device).manual_seed(1)) for d in (C64, C128)
    )
    assert first.shape == (2000, 4, 6)
    close(first, second)
    close(first.abs().square().mean(), 1, 0.02)


def test_one_ray_on_linear_arrays_is_a_plane_wave_from_a_uniform_angle():
    h = channels(4000, 3, 2, array="linear", clusters=1, rays=1)
    close(h[..., 2] / h[..., 1], h[..., 1] / h[..., 0], 1e-9)
    close((h[:, 1, 0] / h[:, 0, 0]).mean(), scipy.special.j0(np.pi), 0.04)


def test_the_reference_figures():
    design = wireless.hybrid_beamforming(channels(300, 144, 36), 3, 3, 0, method="phase-extraction")
    assert design.digital_rate.mean().item() == pytest.approx(25.5, abs=0.15)
    assert (design.digital_rate - design.rate).mean().item() == pytest.approx(1.29, abs=0.06)


def test_spectral_efficiency():
    h, f, w = normal(5, 4, 6), normal(6, 2).requires_grad_(), normal(5, 4, 3)
    rates = wireless.spectral_efficiency(h, f, w, torch.tensor([[-10], [20]]))
    close(rates, [rate_by_formula(h, f, w, snr) for snr in (-10, 20)], 1e-9)
    assert torch.autograd.gradcheck(lambda f: wireless.spectral_efficiency(h, f, w, 3), f)
    close(wireless.spectral_efficiency([[1e-12]], [[1]], [[5]], 0) * 1e24, 1 / np.log(2))
    with pytest.raises(ValueError, match="precoder must have"):
        wireless.spectral_efficiency(h, f.T, w, 0)


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize("streams", [1, 2])
@pytest.mark.parametrize("filling", [False, True])
def test_the_gradient_of_the_rate(partial, streams, filling):
    ends, circle = (Wiring(6, 3, partial), Wiring(4, 2, partial)), mcnn.ComplexCircle()
    points = tuple(normal(2, end.antennas, 1 if partial else end.chains) for end in ends)
    report = mcnn.check_gradient(
        lambda *a: direct._loss(ends, streams, filling, *a),
        points,
        (circle, circle),
        args=(normal(2, 3, 4, 6) / 3,),
        grad=True,
    )
    assert report.error < 1e-4, report


@pytest.mark.parametrize("bits", [None, 1, 3])
@pytest.mark.parametrize("connection", ["full", "partial"])
@pytest.mark.parametrize("method", METHODS)
def test_every_design_is_feasible_and_has_the_rate_that_it_says(method, connection, bits):
    h = channels(4)
    h[0], h[1] = 0, normal(4, 1) @ normal(1, 16)
    design = wireless.hybrid_beamforming(h, 2, (4, 2), 5, method=method, connection=connection, bits=bits)
    for analog in map(array, (design.analog_precoder, design.analog_combiner)):
        antennas, chains = analog.shape[1:]
        wired = np.kron(np.eye(chains), np.ones((antennas // chains, 1))) + (connection == "full") > 0
        close(abs(analog) - wired, 0)
        if bits:
            close(analog[:, wired] ** 2**bits, 1)
    f, w = whole(design)
    close(f.abs().square().sum((1, 2)), 2)
    close(design.rate, rate_by_formula(h, f, w, 5), 1e-8)
    close(design.digital_rate, np.log2(1 + 10**0.5 / 2 * np.linalg.svd(array(h))[1][:, :2] ** 2).sum(1), 1e-9)
    assert (design.rate[2:] > 0.3 * design.digital_rate[2:]).all()


@pytest.mark.parametrize("n_rf", [4, 5, 7])
def test_twice_as_many_chains_as_streams_lose_nothing(n_rf):
    design = wireless.hybrid_beamforming(channels(4, 9, 16), 2, n_rf, 0)
    close(design.rate, design.digital_rate, 1e-6)


def test_the_methods_against_an_independent_mo_altmin():
    h, rng = channels(12, 36, 16), np.random.default_rng(0)
    f, w = map(np.stack, zip(*(mo_altmin(each, 2, 2, rng) for each in array(h)), strict=True))
    designs = {method: wireless.hybrid_beamforming(h, 2, 2, 0, method=method) for method in METHODS}
    loss = {method: (design.digital_rate - design.rate).mean().item() for method, design in designs.items()}
    reference = (array(designs["rate"].digital_rate) - rate_by_formula(h, f, w, 0)).mean()
    assert loss["mo-altmin"] == pytest.approx(reference, rel=0.1)
    assert loss["rate"] < min(0.95 * reference, loss["network"]) and loss["network"] < 1.05 * reference


@pytest.mark.parametrize("bits", [1, 2])
def test_the_grid_against_rounding_and_exhaustive_search(bits):
    h, grid = channels(30, 5, 3, array="linear"), np.exp(2j * np.pi * np.arange(2**bits) / 2**bits)

    def rates(f, w):
        return np.log2(1 + abs(w.conj().swapaxes(-1, -2) @ array(h) @ f) ** 2 / 15).max((1, 2))

    best = rates(*(np.array([[1, *rest] for rest in itertools.product(grid, repeat=n - 1)]).T for n in (5, 3)))
    free, found = (
        wireless.hybrid_beamforming(h, 1, 1, 0),
        array(wireless.hybrid_beamforming(h, 1, 1, 0, bits=bits).rate),
    )
    rounded = rates(
        *(grid[abs(array(x)[..., None] - grid).argmin(-1)] for x in (free.analog_precoder, free.analog_combiner))
    )
    assert (rounded - 1e-8 <= found).all() and (found <= best + 1e-8).all()
    assert (best - found).mean() < (best - rounded).mean() / 2


def test_ordinary_input_gives_the_same_rate(tmp_path):
    h = channels()
    rate = wireless.hybrid_beamforming(h, 2, 2, 0).rate
    scipy.io.savemat(tmp_path / "h.mat", {"H": 1e-7 * array(h).transpose(1, 2, 0)})
    loaded = wireless.hybrid_beamforming(np.moveaxis(scipy.io.loadmat(tmp_path / "h.mat")["H"], -1, 0), 2, 2, 140)
    assert isinstance(loaded.analog_precoder, np.ndarray)
    close(loaded.rate, rate, 1e-4)
    with torch.inference_mode():
        single = wireless.hybrid_beamforming(h[3].to(C64), 2, 2, [0, 10])
    assert (single.rate.dtype, single.analog_precoder.shape) == (torch.float32, (2, 16, 2))
    close(single.rate[0], rate[3], 1e-4)
    assert wireless.hybrid_beamforming(h[:0], 2, 2, 0, bits=1).rate.shape == (0,)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"n_streams": 3}, "n_streams=3 is more than n_rf=2"),
        ({"n_rf": 5}, "n_rf=5 is more than the 4 receive"),
        ({"n_rf": 3, "connection": "partial"}, "must divide"),
        ({"channel": np.full((4, 16), np.nan)}, "channel has non-finite"),
        ({"channel": np.ones(16)}, "channel needs 2"),
        ({"snr_db": [0, 1]}, "snr_db"),
        ({"bits": 0}, "bits"),
        ({"method": "greedy"}, "mo-altmin"),
    ],
)
def test_bad_input_is_refused_by_name(changes, message):
    with pytest.raises(ValueError, match=message):
        wireless.hybrid_beamforming(**{"channel": channels(), "n_streams": 2, "n_rf": 2, "snr_db": 0, **changes})


@pytest.mark.parametrize("wideband", [False, True])
def test_a_real_channel_holds_no_design_at_a_saddle(wideband):
    """Phases at the antennas change no rate, and leave nothing real."""
    rng = np.random.default_rng(0)
    channel = rng.normal(size=(30, *[3] * wideband, 8, 8))
    turned = channel * np.exp(2j * np.pi * (rng.random((8, 1)) + rng.random(8)))
    found, expected = (
        mcnn.wireless.hybrid_beamforming(each, 1, 1, 10, wideband=wideband) for each in (channel, turned)
    )
    assert found.converged.all() and found.rate.mean() > 0.99 * expected.rate.mean()


def test_a_start_that_is_the_maximum_has_converged():
    design = mcnn.wireless.hybrid_beamforming(np.diag([4.0, 3, 2, 1]), 1, 1, 10)
    assert design.converged
    close(design.rate, np.log2(1 + 10 * 2.5**2), 1e-4)
