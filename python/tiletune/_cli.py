"""The tune-offline command."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("tune-offline"), ["tune-offline", *sys.argv[1:]])
