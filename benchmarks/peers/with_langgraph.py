"""LangGraph, as the two-node graph of its quickstart, with a plain list of messages.

With `durability="sync"` a step is on disk before the next begins, as for the other contestants.
Its blocking form is the faster, even in 50 threads, unless the model has to wait.
"""

import asyncio
import operator
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool
from langgraph.graph import END, START, StateGraph

from ._job import MAX_TURNS, PROMPT, Chat, Job, Runner

Update = dict[str, list[BaseMessage]]


class State(TypedDict):
    messages: Annotated[list[BaseMessage], operator.add]


class Scripted(BaseChatModel):
    job: Job

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        total = int(messages[-1].content) if isinstance(messages[-1], ToolMessage) else 0
        usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
        if self.job.wants_more(total):
            call = {"id": f"c{total}", "name": "add", "args": {"a": total, "b": 1}}
            reply = AIMessage("", tool_calls=[call], usage_metadata=usage)
        else:
            reply = AIMessage(str(total), usage_metadata=usage)
        return ChatResult(generations=[ChatGeneration(message=reply)])

    async def _agenerate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        if self.job.pause:
            await asyncio.sleep(self.job.pause)
        return self._generate(messages)


def graph_of(job: Job, schema: type) -> StateGraph:
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return job.add(a, b)

    model, tool = Scripted(job=job), StructuredTool.from_function(add)

    def think(state: Update) -> Update:
        return {"messages": [model.invoke(state["messages"])]}

    async def think_async(state: Update) -> Update:
        return {"messages": [await model.ainvoke(state["messages"])]}

    def act(state: Update) -> Update:
        return {"messages": [tool.invoke(call) for call in state["messages"][-1].tool_calls]}

    async def act_async(state: Update) -> Update:
        return act(state)

    def route(state: Update) -> str:
        return "act" if state["messages"][-1].tool_calls else END

    async def route_async(state: Update) -> str:
        return route(state)

    graph = StateGraph(schema)
    graph.add_node("think", think_async if job.pause else think)
    graph.add_node("act", act_async if job.pause else act)
    graph.add_conditional_edges("think", route_async if job.pause else route)
    return graph.add_edge(START, "think").add_edge("act", "think")


def open_saver(job: Job) -> AbstractContextManager[object]:
    if not job.database:
        return nullcontext()
    from langgraph.checkpoint.sqlite import SqliteSaver

    return SqliteSaver.from_conn_string(str(job.database))


@asynccontextmanager
async def agent(job: Job, schema: type = State) -> AsyncIterator[Runner]:
    options = {"durability": "sync"} if job.database else {}

    def config(id: str) -> dict[str, object]:
        return {"configurable": {"thread_id": id}, "recursion_limit": 2 * MAX_TURNS}

    def run(id: str) -> str:
        state = graph.invoke({"messages": [HumanMessage(PROMPT)]}, config(id), **options)
        return state["messages"][-1].content

    async def run_async(id: str) -> str:
        state = await graph.ainvoke({"messages": [HumanMessage(PROMPT)]}, config(id), **options)
        return state["messages"][-1].content

    def resume(id: str) -> str:
        return graph.invoke(None, config(id), **options)["messages"][-1].content

    def results(id: str) -> list[int]:
        messages = graph.get_state(config(id)).values["messages"]
        return [int(message.content) for message in messages if isinstance(message, ToolMessage)]

    with open_saver(job) as saver:
        graph = graph_of(job, schema).compile(saver)
        yield Runner(run_async if job.pause else run, resume, results)


@asynccontextmanager
async def chat(url: str) -> AsyncIterator[Chat]:
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="m", base_url=url, api_key="unused")

    async def think(state: State) -> Update:
        return {"messages": [await model.ainvoke(state["messages"])]}

    graph = StateGraph(State).add_node(think).add_edge(START, "think").compile()

    async def ask() -> list[str]:
        chunks = graph.astream({"messages": [HumanMessage(PROMPT)]}, stream_mode="messages")
        return [chunk.content async for chunk, _ in chunks if chunk.content]

    yield ask
