"""`python -m mcnn_bridge`, the same as `mcnn-bridge`."""

from .cli import main

# The processes that share a cross-check import this file too.
if __name__ == "__main__":
    raise SystemExit(main())
