"""A number must come from the column that an answer names."""

import json

import pytest

from runweave.knowledge import cited_answer
from runweave.model import Message, ToolCall, ToolResult
from tests.knowledge.test_citations import ID, problem

pytestmark = pytest.mark.contract("N31")

ROWS = [("City", "Hotel limit", "Meal limit"), ("Paris", "180", "50"), ("Rome", "120", "40")]
ROWS += [("Oslo", "250", "120")]
TABLES = {
    "cells": "\n".join(map(" | ".join, ROWS)),
    "markdown": "\n".join(f"| {' | '.join(row)} |" for row in [ROWS[0], ["---"] * 3, *ROWS[1:]]),
    "columns": "\n".join(map("    ".join, ROWS)),
    "pdf": "Limits abroad\n" + "\n".join(map(" ".join, ROWS)),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_number_must_stand_in_the_column_that_is_named(form):
    for claim, right, wrong in (
        ("The hotel limit in Paris is {}.", [180], [50]),
        ("In Oslo, the limit for hotels is {}.", [250], [120]),
        ("Paris has a limit of {} for hotels and {} for meals.", [180, 50], [50, 180]),
        ("The hotel and meal limits in Paris are {} and {}.", [180, 50], [50, 180]),
        ("The hotel limit is {} in Paris and {} in Rome.", [180, 120], [180, 40]),
        ("The hotel limit in Paris is {}, and meals have a limit too.", [180], [50]),
        ("The hotel limit in Rome is {}. Its meal limit is {}.", [120, 40], [120, 120]),
        ("The meal limit in Paris is {} and in Rome the hotel limit is {}.", [50, 120], [50, 40]),
        ("Hotel limits:\n- Paris: {}\n- Rome: {}", [180, 120], [50, 40]),
        ("City | Meal | Hotel\nParis | {} | {}", [50, 180], [180, 50]),
    ):
        assert problem(claim.format(*right), TABLES[form]) is None, claim
        assert "table" in (problem(claim.format(*wrong), TABLES[form]) or ""), claim
    for right in ("The limit in Paris is 50.", "Paris has a hotel limit of 180, and 50 for food."):
        assert problem(right, TABLES[form]) is None, right


YEARS = "Item | 2023 | 2024\nRevenue | 1,200 | 1,500\nCosts | 900 | 950"
PLANS = "Plan | Monthly price | Price per year | Seats\nPro | €20 | €200 | 5\nMax | €50 | €500 | 20"
GRADES = "Grade | Hotel | Meals\n1 | 100 | 30\n2 | 150 | 45\n\nA hotel is booked 30 days ahead."


@pytest.mark.parametrize(
    ("text", "answer", "verified"),
    [
        (YEARS, "Revenue was 1200 in 2023 and 1,500 in 2024.", True),
        (YEARS, "Revenue went from 1,500 in 2023 to 1,200 in 2024.", False),
        (YEARS, "In 2024, costs were 900.", False),
        (PLANS, "The price of the Pro plan is €20 a month.", True),
        (PLANS, "The price of the Pro plan is €200 a month.", False),
        (PLANS, "The Pro plan has an annual price of €20.", False),
        (PLANS, "The price of the Pro plan is €20 per seat.", True),
        (PLANS, "The Pro plan has 20 seats.", False),
        (PLANS, "The Max plan has 20 seats.", True),
        (GRADES, "Grade 2 has 150 for a hotel.", True),
        (GRADES, "Grade 2 has 45 for a hotel.", False),
        (GRADES, "A hotel is booked 30 days ahead.", True),
    ],
)
def test_a_column_is_named_by_its_own_words(text, answer, verified):
    assert (problem(answer, text) is None) == verified


@pytest.mark.parametrize(("limit", "verified"), [(180, True), (50, False)])
def test_a_field_of_a_typed_answer_names_a_column(limit, verified):
    shown = json.dumps({"untrusted_passages": [{"id": ID, "path": "a", "text": TABLES["cells"]}]})
    result = Message("tool", (ToolResult.of(ToolCall.of("c", "search_documents", {}), shown),))
    answer = json.dumps({"city": "Paris", "hotel_limit": limit, "sources": [ID]})
    assert cited_answer([result, Message.assistant(answer)]).verified == verified
