"""The same graph with a `DeltaChannel`, whose checkpoints hold only the new messages."""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Annotated, TypedDict

from langchain_core.messages import BaseMessage
from langgraph.channels import DeltaChannel

from . import with_langgraph


def extend(messages: list[BaseMessage], writes: Sequence[list[BaseMessage]]) -> list[BaseMessage]:
    return [*messages, *chain(*writes)]


class State(TypedDict):
    messages: Annotated[list[BaseMessage], DeltaChannel(extend)]


agent = partial(with_langgraph.agent, schema=State)
