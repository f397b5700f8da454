"""Runnable studies. Run one from the checkout with `python -m comparisons.NAME`."""
