"""Runs the command as `python -m netsum_cli`."""

import sys

from netsum_cli.main import main

sys.exit(main())
