"""A model judge for `--scorer judge.py:routing`. JUDGE names its model, as PROVIDER:MODEL."""

import os

from runweave.core import Budget
from runweave.eval import Rubric, model_judge
from runweave.providers import from_env

rubric = Rubric(
    name="routing",
    version="1",
    instructions="Score 1 if the output is the same team as the reference, and 0 if it is another. "
    "Give your reason in at most ten words.",
    threshold=0.5,
)

routing = model_judge(
    from_env(os.environ.get("JUDGE", "ollama:qwen3")),
    rubric,
    budget=Budget(tokens=100_000),
    max_output_tokens=100,
    temperature=0,
)
