"""A newcomer's slips get an error that shows the way out."""

import pytest

from runweave import model as m
from runweave.core import InvalidInput
from runweave.testkit import ScriptedModel


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda model: m.stream("ollama:qwen3", "Hi"), "connect"),
        (lambda model: m.stream(model, "Hi", max_tokens=3), "'max_tokens'.*max_output_tokens"),
        (lambda model: m.stream(model, ["Hi", m.Message.user("Hi")]), "Message.user"),
        (lambda model: m.with_features(model, images="native"), "image_input"),
        (lambda model: m.with_prices(model, 3), r"Price\(input"),
        (lambda _: m.Price(input=1, output=1, above=200_000), "pair"),
        (lambda model: m.Router("chat", model), "list of models"),
        (lambda model: m.Router("chat", [model], retry=3), r"Retry\(3\)"),
        (lambda model: m.Router("chat", [model], breaker=True), r"Breaker\(5\)"),
    ],
)
def test_a_slip_is_refused_at_once(slip, advice):
    with pytest.raises(InvalidInput, match=advice):
        slip(ScriptedModel())
