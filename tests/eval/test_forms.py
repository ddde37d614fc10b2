"""Datasets as CSV, a JSON array and YAML."""

import pytest

from runweave.eval import Case, Dataset, InvalidDataset

CASES = (
    Case("1", 'Say "no", café\nthen stop', "no", ["a", "b"], metadata={"by": "qa"}),
    Case("2", "007"),
)
SHEET = (
    'id,input,expected,tags,metadata.by\n1,"Say ""no"", café\nthen stop",no,"a, b",qa\n2,007,,,\n'
)
ARRAY = """[
  {"id": 1, "input": "Say \\"no\\", café\\nthen stop", "expected": "no",
   "tags": ["a", "b"], "metadata": {"by": "qa"}},
  {"id": 2, "input": "007"}
]"""
YAML = """# Two cases
- id: 1
  input: |-
    Say "no", café
    then stop
  expected: no
  tags: [a, b]
  <<: {metadata: {by: qa}}
- {id: 2, input: 007}
"""


def load(tmp_path, name, content):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Dataset.load(tmp_path / name)


@pytest.mark.contract("E120")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("d.csv", SHEET),
        ("d.CSV", "sep=;\nOur cases\n\n ID ;Input" + SHEET[8:].replace(",", ";") + ";;;;\n"),
        ("d.tsv", SHEET.replace(",", "\t")),
        ("d.json", ARRAY),
        ("d.jsonl", "\n" + ARRAY.replace("\n", "")),
        ("d.yaml", YAML),
    ],
    ids=["csv", "titled", "tsv", "array", "one line", "yaml"],
)
def test_every_form_gives_the_same_cases(tmp_path, name, text, encoding):
    text = text.replace("; ", ", ").replace("\t ", ", ").replace("\n", "\r\n")
    dataset = load(tmp_path, name, text.encode(encoding))

    assert (dataset.name, dataset.version, dataset.cases) == ("d", "1", CASES)


@pytest.mark.contract("E120")
def test_a_cell_is_text_unless_its_column_holds_json(tmp_path):
    sheet = (
        'id,input.order,input.n_json,expected_json,answers,Notes\na,{7},3,null,"{""*"": true}",hi'
    )
    wanted = Case(
        "a", {"order": "{7}", "n": 3}, None, answers={"*": "yes"}, metadata={"Notes": "hi"}
    )

    assert load(tmp_path, "d.csv", sheet).cases == (wanted,)


@pytest.mark.contract("E120")
def test_yaml_reads_as_text_all_that_json_would_not_read(tmp_path):
    text = "- id: 1.10\n  input: [on, 2026-01-02, 12:30, 0x1F, 1_000, '3', 3, 1.5, True, ~]"
    (case,) = load(tmp_path, "d.yml", text).cases

    assert case.id == "1.10"
    assert case.input == ["on", "2026-01-02", "12:30", "0x1F", "1_000", "3", 3, 1.5, True, None]


BOMB = "- id: a\n  input:\n  - &0 " + "x" * 9999
BOMB += "".join(f"\n  - &{n + 1} [{', '.join([f'*{n}'] * 9)}]" for n in range(20))


@pytest.mark.contract("E120")
@pytest.mark.parametrize(
    ("name", "content", "line", "problem"),
    [
        ("d.csv", "a,secret\n", 1, "No header"),
        ("d.csv", "\nid,input,expcted\n", 2, "'expcted' is unknown.*metadata.expcted"),
        ("d.csv", "id,input,input\n", 1, "Two columns"),
        ("d.csv", 'id,input\na,"x\ny"\nb,secret, more\n', 4, "no column"),
        ("d.csv", 'id,input\na,x\nb,"secret\n', 3, "not closed"),
        ("d.csv", "id,input\na,x\na,y\n", 3, "on line 2 too"),
        ("d.csv", "id,input_json\na,secret\n", 2, "Write JSON under input_json"),
        ("d.csv", b"id,input\na,x\nb,caf\xe9\n", 3, "not UTF-8"),
        ("d.json", '[\n{"id": 1, "input": 1},\n{"id": "1", "input": 1}]', 3, "on line 2 too"),
        ("d.json", '[\n{"id": 1,\n"input": secret}]', 3, "not JSON"),
        ("d.json", '[\n"secret"]', 2, "not an object"),
        ("d.json", '[{"id": 1, "input": 1}\n', 2, "closing bracket"),
        ("d.json", '[{"id": 1, "input": 1}]\n[]', 2, "more after"),
        ("d.json", '[{"id": true, "input": 1}]', 1, "must be a string"),
        ("d.json", '{\n"cases": []}', 1, "spans lines"),
        ("d.yaml", "- id: a\n  input: secret: x\n", 2, "not YAML"),
        ("d.yaml", "\n- id: a\n  input: 1\n  input: 2\n", 2, "same key twice"),
        ("d.yaml", "- id: a\n  input: !!python/name:os.getcwd x\n", 1, "YAML tag"),
        ("d.yaml", "- secret\n", 1, "no case"),
        ("d.yaml", "- id: a\n  input: \x01\n", 2, "control character"),
        ("d.yaml", "- &a {id: a, input: *a}", 1, "nested"),
        pytest.param("d.yaml", BOMB, 1, "aliases repeat", id="aliases"),
    ],
)
def test_a_mistake_is_named_by_its_line_and_not_quoted(tmp_path, name, content, line, problem):
    with pytest.raises(InvalidDataset, match=f"line {line}: .*{problem}") as caught:
        load(tmp_path, name, content)

    assert caught.value.line == line
    assert "secret" not in str(caught.value)
