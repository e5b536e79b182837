"""``python -m bayescore`` runs the command line."""

from bayescore.cli import main

raise SystemExit(main())
