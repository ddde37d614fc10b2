"""Run policies that wrap models."""

import pytest

from runweave.core import Run
from runweave.model import CallContext, ModelWrapper, complete, reply_events
from runweave.testkit import ScriptedModel


class Signing(ModelWrapper):
    def __init__(self, word):
        self.word = word

    def model(self, model):
        return Signed(model, self.word)


class Signed:
    def __init__(self, model, word):
        self.inner, self.info, self.word = model, model.info, word

    async def generate(self, request, context):
        response = await complete(self.inner, request, context)
        yield reply_events("scripted", "model", [f"{response.text} {self.word}"])


@pytest.mark.contract("M19")
async def test_each_wrapping_policy_applies_once_with_the_roots_outermost():
    model = ScriptedModel("Hi", "Hi")
    async with Run(policies=[Signing("root")]) as root:
        async with root.child(policies=[Signing("child")]) as child:
            assert (await complete(model, "?", CallContext.of(child))).text == "Hi child root"
        assert (await complete(model, "?")).text == "Hi"
