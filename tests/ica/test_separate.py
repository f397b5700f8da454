import itertools

import numpy as np
import pytest
import torch

from mcnn_bridge import ica
from mcnn_bridge.ica.rules import RULES
from tests.support import array, close


def sources(rng, samples=2000):
    """Sub-Gaussian and super-Gaussian, of variance 1."""
    t = np.arange(samples)
    s = np.stack(
        [rng.uniform(-1, 1, samples), rng.laplace(size=samples), np.sign(np.sin(500 * t + 9 * np.cos(40 * t)))]
    )
    return s / s.std(-1, keepdims=True)


def signals(rng, samples=2000):
    """QPSK, 16-QAM, BPSK, which is not circular, and impulsive noise."""
    levels = np.array([2, 4, 2])[:, None]
    re, im = 2 * rng.integers(levels, size=(2, 3, samples)) - (levels - 1)
    noise = rng.exponential(size=samples) * np.exp(2j * np.pi * rng.random(samples))
    s = np.vstack([re + 1j * im * [[1], [1], [0]], noise])
    return s / s.std(-1, keepdims=True)


def mixture(draw=sources, batch=(), channels=None):
    rng = np.random.default_rng(0)
    s = np.reshape([draw(rng) for _ in range(int(np.prod(batch)))], (*batch, -1, 2000))
    shape = (*batch, channels or s.shape[-2], s.shape[-2])
    mixing = rng.uniform(-1, 1, shape) + (1j * rng.uniform(-1, 1, shape) if np.iscomplexobj(s) else 0)
    return mixing @ s, mixing


@pytest.mark.parametrize("draw", [sources, signals])
@pytest.mark.parametrize("single", [False, True], ids=["double", "single"])
def test_the_default_separates_every_mixing(draw, single):
    x, mixing = mixture(draw, (4, 5))
    x = torch.as_tensor(x.astype(x.dtype.char.replace("d", "f").replace("D", "F")) if single else x)
    found = ica.separate(x)
    assert found.converged.shape == (4, 5) and found.converged.all()
    assert ica.amari_index(found.unmixing, mixing).max() < 0.03
    assert found.sources.dtype == found.mixing.dtype == x.dtype
    assert torch.equal(found.unmixing @ (x - found.mean), found.sources)
    close(found.mixing @ found.sources + found.mean, x, 1e-3 if single else 1e-9)
    close(found.sources.std(-1, correction=0), 1, 1e-4 if single else 1e-9)
    close(ica.separate(x[1, 2]).sources, found.sources[1, 2], 5e-3)


@pytest.mark.parametrize("draw", [sources, signals])
@pytest.mark.parametrize("whiten", [True, False])
@pytest.mark.parametrize("method", RULES)
def test_the_published_rules_separate(draw, whiten, method):
    s = draw(np.random.default_rng(0))
    mixing = np.eye(len(s)) + 0.3 * np.random.default_rng(1).uniform(-1, 1, (len(s), len(s)))
    found = ica.separate(mixing @ s, method=method, whiten=whiten, max_iter=3000)
    assert found.converged is True
    assert ica.amari_index(found.unmixing, mixing) < 0.05
    close(found.sources.std(-1), 1, 1e-5)


def test_the_rules_are_the_published_formulas():
    rng = np.random.default_rng(0)
    w, x = (rng.normal(size=shape) + 1j * rng.normal(size=shape) for shape in ((3, 3), (3, 9)))
    score = (y := w @ x) * abs(y) ** 2
    relative = np.eye(3) - score @ y.conj().T / 9
    natural = w + 0.01 * relative @ w
    expected = {
        "ordinary-gradient": w + 0.01 * (np.linalg.inv(w).conj().T - score @ x.conj().T / 9),
        "natural-gradient": natural,
        "normalised": natural / abs(np.linalg.det(natural)) ** (1 / 3),
    }
    for name, rule in RULES.items():
        close(rule(torch.as_tensor(w), torch.as_tensor(relative), 0.01), expected[name])


@pytest.mark.parametrize("units", [1e-200, 1e150, np.array([[1e-9], [1], [1e9]])], ids=["tiny", "huge", "mixed"])
def test_units_and_offsets_do_not_matter(units):
    x, _ = mixture()
    close(ica.separate(units * (x + np.array([[1e4], [-7], [0]]))).sources, ica.separate(x).sources, 1e-3)


def test_integer_audio_in_any_layout():
    x, mixing = mixture()
    audio = np.asfortranarray((x * 3000).astype(">i2"))
    found = ica.separate(audio)
    assert isinstance(found.sources, np.ndarray) and found.sources.dtype == np.float64
    assert np.array_equal(found.unmixing @ (audio - found.mean), found.sources)
    assert ica.amari_index(found.unmixing, mixing) < 0.03


@pytest.mark.parametrize("precision", [np.float32, np.float64])
@pytest.mark.parametrize("extra", ["silent", "constant", "duplicated", "combined"])
def test_a_redundant_channel_is_named_and_n_components_drops_it(extra, precision):
    x, mixing = mixture()
    row = np.array({"duplicated": [[0, 1, 0]], "combined": [[0.3, -0.7, 1.1]]}.get(extra, [[0, 0, 0]]))
    x = (np.vstack([x, row @ x + (extra == "constant") * 0.1]) + 10 * (extra == "combined")).astype(precision)
    with pytest.raises(ValueError, match=r"rank 3.*n_components=3"):
        ica.separate(x)
    found = ica.separate(x, n_components=3)
    assert ica.amari_index(found.unmixing, np.vstack([mixing, row @ mixing])) < 0.03
    close(found.mixing @ found.sources + found.mean, x, 1e-4)


@pytest.mark.parametrize("options", [{"max_iter": 1, "tol": 1e-9}, *({"method": rule, "lr": 50.0} for rule in RULES)])
def test_a_failure_is_reported_and_finite(options):
    found = ica.separate(mixture()[0], **options)
    assert found.converged is False
    assert all(np.isfinite(each).all() for each in (found.sources, found.unmixing, found.mixing))


@pytest.mark.parametrize("shape", [(1, 50), (3, 4), (4, 500), (30, 6, 20)], ids=str)
def test_sources_that_cannot_be_told_apart_still_give_an_invertible_answer(shape):
    x = torch.randn(shape, dtype=torch.float64)
    x[..., 0, 0] = 1e4
    found = ica.separate(x)
    close(found.mixing @ found.sources + found.mean, x, 1e-6)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (np.transpose, {}, "transposed"),
        (lambda x: x[0], {}, "channels, samples"),
        (lambda x: np.where(x > 2, np.nan, x), {}, "non-finite"),
        (np.copy, {"n_components": 4}, "n_components"),
        (np.copy, {"method": "fastica"}, "natural-gradient"),
        (np.copy, {"lr": 0.1}, "published rules"),
    ],
)
def test_bad_input_is_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        ica.separate(change(mixture()[0]), **options)


def test_the_amari_index():
    products = np.array([[[0, 2j], [-3, 0]], [[1, 1], [1, -1]], [[1, 0.5], [0, 1]], [[0, 0], [0, 0]]])
    close(ica.amari_index(products, np.eye(2)), [0, 1, 0.25, 1])
    assert array(ica.amari_index(torch.ones(1, 1), [[2]])) == 0
    with pytest.raises(ValueError, match="channels, sources"):
        ica.amari_index(np.eye(2, 3), np.eye(2, 3))


NOT_CIRCULAR = {
    "uniform": lambda rng: rng.uniform(-1, 1, (3, 2000)),
    "triangular": lambda rng: rng.triangular(-1, 0, 1, (3, 2000)),
    "8-PAM": lambda rng: rng.integers(8, size=(3, 2000)),
    "on-off": lambda rng: rng.integers(2, size=(3, 2000)),
    "8-QAM": lambda rng: rng.integers(4, size=(3, 2000)) + 1j * rng.integers(2, size=(3, 2000)),
}


@pytest.mark.parametrize("name", NOT_CIRCULAR)
def test_sources_that_are_not_circular_under_complex_mixing(name):
    x, mixing = mixture(lambda rng: NOT_CIRCULAR[name](rng) + 0j, (10,))
    assert ica.amari_index(ica.separate(x).unmixing, mixing).max() < (0.1 if name == "triangular" else 0.04)


def test_pulses_that_have_no_kurtosis():
    x, mixing = mixture(lambda rng: rng.random((3, 2000)) < 0.21, (200,))
    result = ica.separate(x)
    assert result.converged.all() and ica.amari_index(result.unmixing, mixing).max() < 0.05


def test_n_components_drops_a_dead_microphone_s_noise():
    x, mixing = mixture()
    noisy = np.vstack([x, 0 * x[:1]]) + 1e-3 * np.random.default_rng(1).normal(size=(4, 2000))
    assert ica.amari_index(ica.separate(noisy, n_components=3).unmixing[:, :3], mixing) < 0.03


@pytest.mark.parametrize("symbols", [[1, 1j, -1, -1j], [1 + 1j, 1 - 1j, -1 + 1j, -1 - 1j], [1, -1]], ids=str)
def test_every_pair_of_symbols_equally_often(symbols):
    mixing, pairs = np.array([[1, 0.5], [0.5, 1]]), np.array(list(itertools.product(symbols, repeat=2)) * 50).T
    found = ica.separate(mixing @ pairs)
    assert found.converged and ica.amari_index(found.unmixing, mixing) < 0.01


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("spread", [0, 1])
def test_the_rounding_of_removed_offsets_is_no_source(spread, scale):
    rng = np.random.default_rng(0)
    x = scale * rng.normal(size=(8, 8)) @ rng.laplace(size=(8, 5000)) + 1e4 * (1 + spread * rng.normal(size=(8, 1)))
    x = x.astype(np.float32)
    assert ica.separate(x - x.mean(1, keepdims=True)).converged
    x -= x.mean(0)
    with pytest.raises(ValueError, match="rank 7"):
        ica.separate(x - x.mean(1, keepdims=True))


@pytest.mark.parametrize("method", ["adaptive", "natural-gradient"])
def test_a_problem_of_too_low_a_rank_fails_alone(method):
    x, mixing = mixture(batch=(5,))
    x[1], x[3] = 0, x[3, :1] * [[1], [2], [3]]
    found = ica.separate(x, method=method)
    assert found.converged.tolist() == [True, False, True, False, True]
    assert ica.amari_index(found.unmixing, mixing)[::2].max() < 0.05
    close(found.mixing @ found.sources + found.mean, x, 1e-9)


@pytest.mark.parametrize("method", ["adaptive", "natural-gradient"])
def test_autocast_changes_nothing(method, device):
    x = torch.as_tensor(mixture()[0], dtype=torch.float32)
    with torch.autocast(x.device.type):
        found = ica.separate(x, method=method)
    close(found.sources, ica.separate(x, method=method).sources)


def test_transform_separates_new_samples_in_their_kind():
    (x, mixing), new = mixture(), sources(np.random.default_rng(1), 7)
    found = ica.separate(x)
    close(found.transform(x), found.sources, 1e-12)
    given = torch.as_tensor(mixing @ new + found.mean, dtype=torch.float32).requires_grad_()
    (result := found.transform(given)).sum().backward()
    assert result.dtype == torch.float32
    close(result, found.unmixing @ mixing @ new, 1e-4)
    close(given.grad[:, 0], found.unmixing.sum(0))
    with pytest.raises(ValueError, match="last axis"):
        found.transform(x.T)


@pytest.mark.parametrize(("share", "count"), [(0.5, 1), (0.8, 2), (0.96, 3)])
def test_n_components_as_a_share_of_the_variance(share, count):
    x = sources(np.random.default_rng(0)) * np.sqrt([[0.7], [0.25], [0.05]])
    assert len(ica.separate(x, n_components=share).sources) == count


def test_sources_of_a_common_loudness_take_few_steps():
    rng = np.random.default_rng(0)
    s = rng.laplace(size=(12, 8000)) * np.exp(rng.normal(size=8000) / 2)
    found = ica.separate((mixing := rng.normal(size=(12, 12))) @ s)
    assert found.converged and found.nit < 60 and ica.amari_index(found.unmixing, mixing) < 0.03


WITH_WEAK_CUMULANTS = {
    "gamma": lambda rng: rng.gamma(10, size=(3, 2000)),
    "ternary": lambda rng: rng.choice([-1, 0, 0, 0, 0, 1], (3, 2000)),
    "complex pulses": lambda rng: (rng.random((3, 2000)) < 0.21) + 0j,
    "complex Rayleigh": lambda rng: rng.rayleigh(size=(3, 2000)) + 0j,
    "bursts": lambda rng: np.exp(2j * np.pi * rng.random((2, 2000))) * (rng.random((2, 2000)) < 0.5),
}


@pytest.mark.parametrize("name", WITH_WEAK_CUMULANTS)
def test_sources_with_little_kurtosis(name):
    x, mixing = mixture(WITH_WEAK_CUMULANTS[name], (10,))
    assert ica.amari_index(ica.separate(x).unmixing, mixing).max() < 0.08


def test_exact_symbols_are_not_taken_for_rounding():
    x, mixing = mixture(lambda rng: rng.choice([-1, 1], (6, 2000)), (100,))
    found = ica.separate(x)
    assert found.converged.all() and ica.amari_index(found.unmixing, mixing).max() < 0.01


def test_the_rounding_of_small_integers_is_no_source():
    x = 40 * mixture(channels=4)[0] + 10 * np.random.default_rng(1).normal(size=(4, 2000))
    with pytest.raises(ValueError, match="rank 3"):
        ica.separate((x - x.mean(0)).round().astype(np.int16))


def test_one_outlier_spoils_nothing():
    x, mixing = mixture()
    x[:, 100] += [1000, 700, -500]
    assert ica.amari_index(ica.separate(x).unmixing, mixing) < 0.05


@pytest.mark.parametrize("share", [1, 0.5])
@pytest.mark.parametrize("other", ["laplace", "exponential", "normal"])
def test_complex_sources_with_unlike_parts(other, share):
    rng, shape = np.random.default_rng(0), (12, 3, 2000)
    second = getattr(rng, other)(size=shape)
    drawn = rng.uniform(-1, 1, shape) * 3**0.5 + 1j * share * second / second.std()
    mixing = rng.normal(size=(12, 3, 3)) + 1j * rng.normal(size=(12, 3, 3))
    result = ica.separate(mixing @ drawn)
    assert result.converged.all() and ica.amari_index(result.unmixing, mixing).max() < 0.035


@pytest.mark.parametrize("amplitude", [0.2, 0.5])
def test_sources_whose_weaker_part_alone_is_not_gaussian(amplitude):
    rng, shape = np.random.default_rng(0), (10, 2, 3000)
    drawn = rng.normal(size=shape) + 1j * amplitude * rng.choice([-1, 1], shape)
    mixing = rng.normal(size=(10, 2, 2)) + 1j * rng.normal(size=(10, 2, 2))
    assert ica.amari_index(ica.separate(mixing @ drawn).unmixing, mixing).max() < 0.035
