"""One measurement: `python -m peers MODULE WORKLOAD JSON` writes figures.json where it runs."""

import asyncio
import json
import sys
from importlib import import_module
from pathlib import Path

from . import _workloads

module, workload, arguments = sys.argv[1:]
work = getattr(_workloads, workload)(import_module(f"peers.{module}"), **json.loads(arguments))
Path("figures.json").write_text(json.dumps(asyncio.run(work)))
