"""`python -m warploom` is the `warploom` command."""

import sys

from warploom_cli import main

sys.exit(main())
