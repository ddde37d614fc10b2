"""A candidate that routes a support message by its keywords, and gets one case wrong.

Any program can be a candidate: it reads one JSON object from stdin and prints one to stdout.
"""

import json
import sys

KEYWORDS = {
    "shipping": ("parcel", "delivery", "tracking"),
    "billing": ("charged", "invoice", "refund", "paid"),
}


def route(message: str) -> str:
    for team, words in KEYWORDS.items():
        if any(word in message.lower() for word in words):
            return team
    return "account"


if __name__ == "__main__":
    task = json.load(sys.stdin)
    print(json.dumps({"output": route(task["input"])}))
