"""Published figures on measured data. Set MCNN_DATA to a folder that holds amplifier/ to run these."""

import os
from pathlib import Path

import pytest

from comparisons import amplifier_linear

AMPLIFIER = Path(os.environ.get("MCNN_DATA", "data")) / "amplifier"
pytestmark = [
    pytest.mark.cpu_only,
    pytest.mark.skipif(not AMPLIFIER.is_dir(), reason="MCNN_DATA names no folder with OpenDPD's data in amplifier/"),
]


def test_the_20_tap_filter():
    assert amplifier_linear.fit_filter(AMPLIFIER)["ManifoldLinear"] == pytest.approx(-26.50, abs=0.005)


def test_the_principal_subspace():
    report = amplifier_linear.principal_subspace(AMPLIFIER)
    assert report.agree, report
