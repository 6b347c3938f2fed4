"""`python -m hatch_lux`, which is the `lux` command."""

from .cli import main

raise SystemExit(main())
