"""`python -m mcnn_bridge`, the same as `mcnn-bridge`."""

from .cli import main

raise SystemExit(main())
