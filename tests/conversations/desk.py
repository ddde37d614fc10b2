"""A support desk whose model goes by what it is sent, and ways to follow its conversations."""

from contextlib import asynccontextmanager

from runweave import Agent, Inbox, MemoryStore, tool
from runweave.model import TokenUsage, ToolCall
from runweave.service import Retries, Service
from runweave.service.conversations import ReplyEnded, TextAdded, TextDropped
from runweave.testkit import ScriptedModel


def call(name, **arguments):
    return ToolCall.of(f"id-{name}", name, arguments)


def respond(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"Result: {last.content[0].text}"
    if last.text.startswith("Refund "):
        return call("refund", order=last.text.removeprefix("Refund "))
    return f"You said: {last.text}"


class Desk:
    def __init__(self):
        self.paid = paid = []

        @tool(effect="destructive")
        async def refund(order: str) -> str:
            """Refund an order."""
            paid.append(order)
            return f"refunded {order}"

        self.refund = refund

    def agent(self, *scripts, name="support", tools=(), **options):
        self.model = ScriptedModel(*scripts, respond=respond, usage=TokenUsage(10, 5))
        return Agent(name, self.model, tools=[self.refund, *tools], **options)

    def sent(self, request=-1):
        """Give the role and text of each message of a request."""
        return [(m.role, m.text or m.content[0].text if m.role != "assistant" else m.text)
                for m in self.model.requests[request].messages]  # fmt: skip


class Counted:
    """Passes calls on to a store, and notes their names."""

    def __init__(self, store):
        self._store, self.calls = store, []

    def __getattr__(self, name):
        if not callable(found := getattr(self._store, name)):
            return found
        return lambda *args, **options: self.calls.append(name) or found(*args, **options)


def quick(store, *agents, **options):
    return Service(store, agents, **{"poll": 0.01, "retries": Retries(pause=0.01)} | options)


@asynccontextmanager
async def chatting(agent, *others, store=None, **options):
    """Give a conversation on a working service, with that service as `service`."""
    async with quick(store or MemoryStore(), agent, *others) as service:
        chat = service.conversation(agent, "c", **options)
        chat.service, chat.store = service, service.store
        yield chat


async def ask(chat, text, **options):
    return await chat.reply(await chat.send(text, **options))


async def until(chat, kind, count=1, after=None):
    """Give the events up to the `count`th of a kind."""
    seen = []
    async for event in chat.events(after=after):
        seen.append(event)
        if not (count := count - isinstance(event, kind)):
            break
    return seen


async def replies(chat, count):
    return [e for e in await until(chat, ReplyEnded, count) if isinstance(e, ReplyEnded)]


async def approve(store, answer="yes", **options):
    [item] = await Inbox(store).items()
    await Inbox(store).answer(item.id, answer, by="manager", **options)


def on_screen(events):
    """Give the text of each reply as a reader of these events shows it."""
    shown = {}
    for event in events:
        if isinstance(event, TextAdded):
            parts = shown.setdefault(event.reply, {})
            parts[event.part] = parts.get(event.part, "") + event.text
        elif isinstance(event, TextDropped):
            del shown[event.reply][event.part]
    return ["\n\n".join(parts.values()) for parts in shown.values()]


def types(events):
    return " ".join(event.type for event in events)
