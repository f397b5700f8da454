"""The rates of hybrid precoding and reflecting surfaces over many settings, and on a grid of phases."""

import argparse
import functools
import itertools

import numpy as np
import torch
from tqdm import tqdm

from mcnn_bridge import wireless
from mcnn_bridge.wireless.hybrid import METHODS

from . import classical_beamforming as classical
from .harness import figure, publish, race, save


def millimetre_wave(count, n_tx=144, n_rx=36, **options):
    generator = torch.Generator().manual_seed(0)
    return wireless.clustered_channel(count, n_tx, n_rx, dtype=torch.complex128, generator=generator, **options).numpy()


def rician(count, snr_db, elements=100):
    return classical.rician_channels(np.random.default_rng(0), count, 4, 4, elements, snr_db)


def timed(entrants, rounds):
    """Each entrant's answer and its seconds."""
    answers = {}
    calls = {name: lambda name=name: answers.update({name: entrants[name]()}) for name in entrants}
    return answers, race(calls, rounds=rounds, warm_up=False)


def hybrid_case(count, n_tx, n_rx, streams, chains, snr_db):
    h = millimetre_wave(count, n_tx, n_rx)

    def mo_altmin():
        single = h.astype(np.complex64)
        f, w = map(np.stack, zip(*(classical.mo_altmin(each, streams, chains) for each in single), strict=True))
        return wireless.spectral_efficiency(h, f, w, snr_db)

    ours = functools.partial(wireless.hybrid_beamforming, h, streams, chains, snr_db)
    answers, seconds = timed({"ours": ours, "theirs": mo_altmin}, rounds=3 if count >= 100 else 1)
    digital = answers["ours"].digital_rate.mean()
    loss, their_loss = digital - answers["ours"].rate.mean(), digital - answers["theirs"].mean()
    return {
        "link": f"{n_tx}×{n_rx}, {streams} streams, {chains} chains, {snr_db} dB",
        "digital": digital,
        "our loss": loss,
        "MO-AltMin's": their_loss,
        "ratio": loss / their_loss,
        "ours, ms": 1e3 * seconds["ours"] / count,
        "speed-up": seconds["theirs"] / seconds["ours"],
    }


def hybrid(count):
    others = [(144, 36, 3, 3, -30), (144, 36, 3, 3, 20), (144, 36, 3, 4, 0), (144, 36, 3, 5, 0), (144, 36, 3, 6, 0)]
    others += [(16, 4, 1, 1, 0), (16, 16, 2, 3, -10), (64, 16, 4, 4, 10), (256, 64, 6, 6, 0)]
    cases = [(count, 144, 36, 3, 3, 0), *((max(count // 5, 1), *case) for case in others)]
    publish("hybrid", [hybrid_case(*case) for case in tqdm(cases, disable=None)])


def curves(count):
    h = millimetre_wave(count)

    def link(method, chains=3, snr_db=0, **options):
        if method == "fully digital":
            return wireless.hybrid_beamforming(h, 3, 3, snr_db, method="phase-extraction").digital_rate
        if method == "rate, partial":
            return link("rate", chains, snr_db, connection="partial")
        generator = torch.Generator().manual_seed(0)
        return wireless.hybrid_beamforming(h, 3, chains, snr_db, method=method, generator=generator, **options).rate

    def users(kind, snr_db=0, elements=100):
        direct, reflected, incident = rician(count, snr_db, elements)
        if kind == "no surface":
            return wireless.optimize_ris(direct, 0 * reflected, incident).rate
        return wireless.optimize_ris(direct, reflected, incident, bits={"1 bit": 1, "2 bits": 2}.get(kind)).rate

    links, surfaces = ["fully digital", *METHODS], ["continuous", "2 bits", "1 bit", "no surface"]
    panels = [
        ("hybrid", "snr_db", "SNR, dB", [-30, -20, -10, 0, 10], link, [*links, "rate, partial"]),
        ("hybrid", "chains", "RF chains", [3, 4, 5, 6], link, links),
        ("hybrid", "bits", "bits", [1, 2, 3, 4, 5], link, links),
        ("surface", "snr_db", "SNR, dB", [-20, -10, 0, 10, 20], users, surfaces),
        ("surface", "elements", "elements", [16, 50, 100, 200, 400], users, surfaces),
    ]
    (picture, axes), rows = figure(3, 2), []
    for each, (title, key, label, values, rates, names) in zip(axes, tqdm(panels, disable=None), strict=False):
        for name in names:
            samples = np.array([rates(name, **{key: value}) for value in values])
            means, errors = samples.mean(1), samples.std(1, ddof=1) / np.sqrt(count)
            each.errorbar(values, means, errors, label=name, capsize=2, linewidth=1)
            points = zip(itertools.repeat(title), itertools.repeat(key), itertools.repeat(name), values, means, errors)
            rows += [dict(zip(("study", "against", "curve", "at", "mean", "error"), p, strict=True)) for p in points]
        each.set(title=title, xlabel=label, ylabel="bit/s/Hz", xticks=values)
    axes[-1].remove()
    publish("beamforming_curves", rows, floatfmt=".4g")
    save(picture, "beamforming_curves")


def against_exhaustive_search(count):
    """One stream on 6×4 antennas, and one user behind 8 elements: the rate lost against the best on the grid."""
    h = wireless.clustered_channel(count, 6, 4, array="linear", generator=torch.Generator().manual_seed(0)).numpy()
    direct, reflected, incident = classical.rician_channels(np.random.default_rng(0), count, 2, 1, 8, 0)
    reflected, rows = 10 * reflected, []

    def link(f, w):
        return np.log2(1 + abs(w.conj().swapaxes(-1, -2) @ h @ f) ** 2 / 24).max((1, 2))

    def user(phases):
        return np.log2(1 + np.linalg.norm(direct + reflected * phases @ incident, axis=-1) ** 2).max(1)

    for bits in (1, 2):
        grid = np.exp(2j * np.pi * np.arange(2**bits) / 2**bits)
        every = {n: np.array(list(itertools.product(grid, repeat=n))) for n in (4, 6, 8)}
        free, found = (wireless.hybrid_beamforming(h, 1, 1, 0, bits=each) for each in (None, bits))
        snapped = [grid[abs(x[..., None] - grid).argmin(-1)] for x in (free.analog_precoder, free.analog_combiner)]
        scores = {"hybrid": (link(every[6].T, every[4].T), found.rate, link(*snapped))}
        free, found = (wireless.optimize_ris(direct, reflected, incident, bits=each) for each in (None, bits))
        scores["surface"] = (
            user(every[8]),
            found.rate,
            user(grid[abs(free.phases[:, None, :, None] - grid).argmin(-1)]),
        )
        for name, (best, ours, rounding) in scores.items():
            losses = {"our loss": (best - ours).mean(), "rounding's": (best - rounding).mean()}
            rows.append(
                {"study": name, "bits": bits, "best": best.mean(), **losses, "optimal": (ours > best - 1e-5).mean()}
            )
    publish("beamforming_grid", rows)


def main():
    parts = {"hybrid": hybrid, "grid": against_exhaustive_search, "curves": curves}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--count", type=int, default=100, help="the number of channels")
    options = parser.parse_args()
    for name in options.part:
        parts[name](options.count)


if __name__ == "__main__":
    main()
