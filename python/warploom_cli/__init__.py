"""The `warploom` command, with its compiler. It is a package of its own so that it starts without PyTorch."""

import os
import subprocess
import sys
from pathlib import Path

EXECUTABLE = Path(__file__).with_name("warploom.exe" if os.name == "nt" else "warploom")


def main() -> int:
    """Runs the command with this process's arguments, and gives its exit status."""
    try:
        return subprocess.call([EXECUTABLE, *sys.argv[1:]])
    except KeyboardInterrupt:
        return 130
