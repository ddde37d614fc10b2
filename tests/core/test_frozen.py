"""A class made by `frozen` behaves as a frozen dataclass with slots."""

import copy
import inspect
import pickle
import pprint
from dataclasses import KW_ONLY, FrozenInstanceError, dataclass, field, replace
from typing import get_type_hints

import pytest
from pydantic import TypeAdapter

from runweave.core.extend import frozen


@frozen
class Node:
    name: str
    children: "list[Node]" = field(default_factory=list)
    size: int = 1
    _: KW_ONLY
    marks: dict[str, int] = field(default_factory=dict)

    def __post_init__(self):
        if not self.name:
            raise ValueError("no name")


def test_defaults_factories_and_checks_apply():
    one, other = Node("a"), Node("a", [], 1, marks={})
    assert one == other == pickle.loads(pickle.dumps(one))
    assert one.children is not Node("a").children
    with pytest.raises(ValueError, match="no name"):
        replace(one, name="")
    with pytest.raises(TypeError, match=r"Node\.__init__\(\) takes from 2 to 4"):
        Node("a", [], 1, {})


def test_its_signature_and_hints_can_be_read():
    assert list(inspect.signature(Node).parameters) == ["name", "children", "size", "marks"]
    assert get_type_hints(Node.__init__)["children"] == list[Node]


@pytest.mark.parametrize("first", [repr, hash, lambda value: value == 1, copy.deepcopy])
def test_it_prints_compares_hashes_and_copies_whichever_comes_first(first):
    @frozen(kw_only=True)
    class Login:
        user: str
        secret: str = field(default="", repr=False, compare=False)

    first(login := Login(user="ann", secret="one"))

    assert repr(login).endswith(".Login(user='ann')")
    assert {login, Login(user="ann", secret="two"), Login(user="bob")} == {login, Login(user="bob")}
    assert login != ("ann",)
    assert copy.deepcopy(login).secret == "one"


def test_no_field_can_be_changed_or_deleted():
    node = Node("a")
    with pytest.raises(FrozenInstanceError, match="name"):
        node.name = "b"
    with pytest.raises(FrozenInstanceError, match="name"):
        del node.name
    with pytest.raises(AttributeError):
        node.other = 1


@pytest.mark.parametrize("decorator", [frozen, dataclass(frozen=True)])
def test_a_subclass_adds_fields(decorator):
    @decorator
    class Leaf(Node):
        colour: str = "green"

    assert Leaf("a", [], 1, "red") == Leaf("a", colour="red") != Leaf("a")
    assert repr(Leaf("a")).endswith("size=1, marks={}, colour='green')")
    with pytest.raises(FrozenInstanceError):
        Leaf("a").colour = "red"


def test_pydantic_and_pprint_take_it_for_a_dataclass():
    tree = Node("a", [Node("b")])
    adapter = TypeAdapter(Node)
    assert adapter.validate_json(adapter.dump_json(tree)) == tree
    assert pprint.pformat(tree, width=30).startswith("Node(name='a',\n")
