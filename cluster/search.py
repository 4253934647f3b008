"""ray submit cluster.yaml search.py [-- A RAYSEARCH COMMAND LINE]"""

import os
import sys

from raysearch.cli import main

os.environ.setdefault("RAY_ADDRESS", "auto")
main(sys.argv[1:] or ["search"])
