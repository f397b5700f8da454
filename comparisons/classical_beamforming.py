"""The classical methods, written independently on NumPy and pymanopt with hand-written gradients."""

import geoopt
import numpy as np
import pymanopt
import torch

import mcnn_bridge as mcnn


def conjugate_gradient(cost, gradient, start, **options):
    manifold = pymanopt.manifolds.ComplexCircle(start.size)
    declare = pymanopt.function.numpy(manifold)
    problem = pymanopt.Problem(manifold, declare(cost), euclidean_gradient=declare(gradient))
    with np.errstate(all="ignore"):
        return pymanopt.optimizers.ConjugateGradient(verbosity=0, **options).run(problem, initial_point=start).point


def altmin_fit(target, n_rf, rng):
    shape, change = (len(target), n_rf), np.inf
    analog = np.exp(2j * np.pi * rng.random(shape))
    while change > 1e-3:
        digital = np.linalg.pinv(analog) @ target

        def cost(x, digital=digital):
            return np.linalg.norm(x.reshape(shape) @ digital - target) ** 2

        def gradient(x, digital=digital):
            return (2 * (x.reshape(shape) @ digital - target) @ digital.conj().T).ravel()

        before, analog = cost(analog), conjugate_gradient(cost, gradient, analog.ravel()).reshape(shape)
        change = before - cost(analog)
    return analog @ np.linalg.pinv(analog) @ target


def mo_altmin(channel, n_streams, n_rf, rng):
    """The precoder and combiner of one channel."""
    left, _, right = np.linalg.svd(channel, full_matrices=False)
    precoder, combiner = (altmin_fit(each[:, :n_streams], n_rf, rng) for each in (right.conj().T, left))
    return precoder * np.sqrt(n_streams) / np.linalg.norm(precoder), combiner


def sum_rate(channel, precoder):
    """For noise 1 and equal weights, on NumPy arrays or tensors."""
    heard = abs(channel @ precoder) ** 2
    total, log2 = heard.sum(-1) + 1, torch.log2 if torch.is_tensor(heard) else np.log2
    return log2(total / (total - heard.diagonal(0, -2, -1))).sum(-1)


def weighted_mmse(channel, precoder, steps=20):
    """Updates of the precoder, in the form that meets the power 1 by scaling and needs no bisection."""
    for _ in range(steps):
        heard = channel @ precoder
        total = (abs(heard) ** 2).sum(1) + 1
        receiver, weight = heard.diagonal() / total, total / (total - abs(heard.diagonal()) ** 2)
        load = weight * abs(receiver) ** 2
        system = channel.conj().T * load @ channel + load.sum() * np.eye(len(precoder))
        precoder = np.linalg.solve(system, channel.conj().T * (weight * receiver))
        precoder /= np.linalg.norm(precoder)
    return precoder


def alternation(direct, reflected, incident, rng, rounds=100):
    """One channel's sum rate, by weighted MMSE and conjugate gradient in turns, until it gains under 0.01%."""

    def channel(phases):
        return direct + reflected * phases @ incident

    phases, rate = np.exp(2j * np.pi * rng.random(len(incident))), 0
    precoder = channel(phases).conj().T / np.linalg.norm(channel(phases))
    for _ in range(rounds):
        precoder = weighted_mmse(channel(phases), precoder)

        def gradient(phases, precoder=precoder):
            heard = channel(phases) @ precoder
            total = (abs(heard) ** 2).sum(1, keepdims=True) + 1
            others = heard - np.diag(heard.diagonal())
            by_heard = others / ((abs(others) ** 2).sum(1, keepdims=True) + 1) - heard / total
            return 2 / np.log(2) * (by_heard @ (incident @ precoder).conj().T * reflected.conj()).sum(0)

        phases = conjugate_gradient(
            lambda phases, precoder=precoder: -sum_rate(channel(phases), precoder), gradient, phases, max_iterations=30
        )
        before, rate = rate, sum_rate(channel(phases), precoder)
        if rate - before < 1e-4 * rate:
            break
    return rate


def riemannian_adam(direct, reflected, incident, rate, steps=1000):
    """The sum rates of a batch, by geoopt's RiemannianAdam on phases and precoder, with a falling rate."""
    direct, reflected, incident = map(torch.as_tensor, (direct, reflected, incident))
    circle, sphere = mcnn.ComplexCircle(), mcnn.ComplexSphere()
    start = circle.random(incident.shape[:2], dtype=incident.dtype, generator=torch.Generator().manual_seed(0))
    phases = mcnn.ManifoldParameter(start)
    matched = (direct + reflected * start[:, None] @ incident).mH
    precoder = mcnn.ManifoldParameter(sphere.projx(matched), manifold=sphere)
    optimizer = geoopt.optim.RiemannianAdam([{"params": [phases]}, {"params": [precoder], "lr": rate / 3}], rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        rates = sum_rate(direct + reflected * phases[:, None] @ incident, precoder)
        (-rates.sum()).backward()
        optimizer.step()
        schedule.step()
    return rates.detach().numpy()


def rician_channels(rng, count, antennas, users, elements, snr_db, factor=10.0):
    """A Rayleigh direct path, and Rician paths through the surface that are each 20 dB weaker."""

    def scattered(*shape):
        return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)

    def steering(rows, length):
        return np.exp(1j * np.pi * np.sin(rng.uniform(-np.pi / 2, np.pi / 2, (count, rows, 1))) * np.arange(length))

    def rician(sight):
        return (np.sqrt(factor) * sight + scattered(*sight.shape)) / np.sqrt(factor + 1)

    amplitude, incident = 10 ** (snr_db / 20), rician(steering(1, elements).swapaxes(1, 2) * steering(1, antennas))
    return amplitude * scattered(count, users, antennas), amplitude / 10 * rician(steering(users, elements)), incident
