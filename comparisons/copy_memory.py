"""The copy-memory task: repeat 10 symbols from 8 after a long delay. A unitary RNN beside an LSTM of equal size."""

import argparse
import math
import statistics
import time

import torch
from tqdm import trange

import mcnn_bridge as mcnn

from .harness import figure, publish, save

SYMBOLS, LENGTH, BATCH, HIDDEN = 8, 10, 20, 64
BLANK, CUE = SYMBOLS, SYMBOLS + 1


def draw(delay, count):
    symbols = torch.randint(SYMBOLS, (LENGTH, count))
    x, y = torch.full((2, delay + 2 * LENGTH, count), BLANK)
    x[:LENGTH], x[-LENGTH - 1], y[-LENGTH:] = symbols, CUE, symbols
    return torch.nn.functional.one_hot(x, CUE + 1).float(), y


class Copier(torch.nn.Module):
    def __init__(self, rnn, features):
        super().__init__()
        self.rnn, self.read = rnn, torch.nn.Linear(features, BLANK + 1)

    def forward(self, x, y):
        states = self.rnn(x)[0]
        scores = self.read(torch.view_as_real(states).flatten(-2) if states.is_complex() else states)
        accuracy = (scores[-LENGTH:].argmax(-1) == y[-LENGTH:]).float().mean()
        return torch.nn.functional.cross_entropy(scores.flatten(0, 1), y.flatten()), accuracy


def freedom(model):
    """The number of free real parameters. A unitary n×n matrix has n²."""
    free = [p.is_complex() and not isinstance(p.manifold, mcnn.ComplexStiefel) for p in model.parameters()]
    return sum(p.numel() * (1 + twice) for p, twice in zip(model.parameters(), free, strict=True))


def unitary():
    model = Copier(mcnn.ManifoldRNN(CUE + 1, HIDDEN), 2 * HIDDEN)
    # The recurrent matrix acts hundreds of times over, so it takes shorter steps.
    recurrent = model.rnn.weight_hh_l0
    others = [p for p in model.parameters() if p is not recurrent]
    return model, mcnn.ManifoldRMSprop([{"params": [recurrent], "lr": 1e-4}, {"params": others}], lr=1e-3)


def lstm():
    size = freedom(unitary()[0])
    models = (Copier(torch.nn.LSTM(CUE + 1, hidden), hidden) for hidden in range(1, 200))
    model = next(model for model in models if freedom(model) >= size)
    return model, torch.optim.RMSprop(model.parameters(), lr=1e-2, alpha=0.9)


def fit(build, delay, steps):
    torch.manual_seed(0)
    (model, optimizer), losses, start = build(), [], time.perf_counter()
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in (bar := trange(steps, leave=False, disable=None)):
        optimizer.zero_grad()
        loss, _ = model(*draw(delay, BATCH))
        loss.backward()
        mcnn.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        losses.append(loss.item())
        bar.set_postfix(loss=statistics.mean(losses[-20:]), refresh=False)
    seconds = time.perf_counter() - start
    with torch.no_grad():
        loss, accuracy = map(float, model(*draw(delay, 500)))
    return {"parameters": freedom(model), "test loss": loss, "symbols recalled": accuracy, "seconds": seconds}, losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--delay", type=int, default=500)
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    # An LSTM's fading gradients become denormal, which the CPU handles slowly.
    torch.set_flush_denormal(True)
    memoryless, rows = LENGTH * math.log(SYMBOLS) / (options.delay + 2 * LENGTH), []
    picture, (axes,) = figure(1)
    for name, build in (("ManifoldRNN", unitary), ("LSTM", lstm)):
        scores, losses = fit(build, options.delay, options.steps)
        rows.append({"model": name, **scores, "over memoryless": scores["test loss"] / memoryless})
        axes.plot(losses, label=name, linewidth=0.8)
    publish("copy_memory", rows)
    axes.axhline(memoryless, color="black", linestyle=":", label="no memory")
    axes.set(xlabel="step", ylabel="cross-entropy", yscale="log")
    save(picture, "copy_memory")


if __name__ == "__main__":
    main()
