"""What the router's tests share."""

import asyncio

from runweave import model as m
from runweave.testkit import ManualClock, ScriptedModel


class Hurried(ManualClock):
    """Notes each sleep and skips to its end."""

    def __init__(self):
        super().__init__()
        self.slept = []

    async def sleep(self, seconds):
        self.slept.append(seconds)
        self.advance(seconds)


class Silent:
    info = m.ModelInfo("scripted", "silent")

    async def generate(self, request, context):
        yield []


def down():
    return m.TransportError("No connection.", retry="safe")


def http(status, retry="safe", **facts):
    metadata = {"http.status": status} | {f"retry.{key}": fact for key, fact in facts.items()}
    return m.ProviderError(f"HTTP {status}.", retry=retry, metadata=metadata)


def routed(*scripts, **options):
    """Give a router, its first model with these scripts, and a spare that always answers."""
    main = ScriptedModel(*scripts, name="big")
    spare = ScriptedModel(respond=lambda _: "spare", name="small")
    return m.Router("chat", {"main": main, "spare": spare}, **options), main, spare


async def ask(router, context=None):
    return (await m.complete(router, "Hi", context)).text


async def held(router, gate, context=None):
    call = asyncio.create_task(ask(router, context))
    await gate.reached()
    return call


def state(router):
    health = router.health()[0]
    return health.state, health.failures


async def rested(*scripts):
    """Give a router whose first route has opened and is due for a probe."""
    clock = ManualClock()
    router, main, _ = routed(down(), *scripts, breaker=m.Breaker(1, 10), clock=clock)
    await ask(router)
    clock.advance(10)
    return router, main
