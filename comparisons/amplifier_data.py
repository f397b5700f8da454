"""The measured power amplifier DPA_200MHz of OpenDPD (Wu, Singh, Beikmirza, de Vreede, Alavi and Gao, TU Delft)."""

from pathlib import Path

import numpy as np
import torch

SEGMENT = 2560
SOURCE = "the folder datasets/DPA_200MHz of github.com/lab-emi/OpenDPD"


def add_data_argument(parser):
    def folder(text):
        if not (Path(text) / "train_input.csv").is_file():
            parser.error(f"{text} has no train_input.csv; pass {SOURCE}")
        return Path(text)

    parser.add_argument("--data", required=True, type=folder, metavar="DIR", help=SOURCE)


def load(folder, split):
    """The input and output of "train", "val" or "test", each of shape (segments, 2560)."""

    def signal(side):
        parts = np.loadtxt(folder / f"{split}_{side}.csv", delimiter=",", skiprows=1, encoding="utf-8-sig")
        return torch.view_as_complex(torch.from_numpy(parts)).reshape(-1, SEGMENT)

    return signal("input"), signal("output")


def delayed(x, taps):
    """x[n], x[n − 1], … on a new last axis, with zeros before each segment."""
    return torch.nn.functional.pad(x, (taps - 1, 0)).unfold(-1, taps, 1).flip(-1)


def nmse(prediction, output):
    """The mean over segments of the error's energy over the output's, in dB."""
    ratio = (prediction - output).abs().square().sum(-1) / output.abs().square().sum(-1)
    return 10 * ratio.log10().mean().item()
