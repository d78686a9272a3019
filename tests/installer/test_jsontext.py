import json
import random

import pytest

from sandgate.installer.jsontext import Document


def loose(text):
    return Document(text, comments=True, last_commas=True)


def scatter(chance, value, comments):
    """`value` as JSON, with random spacing, comments and last commas."""

    def gap():
        gaps = ["", "", " ", "\n", "\n  ", "\r\n\t"] + [' /* , "} */', " // it's ],\n"] * comments
        return "".join(chance.choices(gaps, k=2))

    if isinstance(value, dict):
        items = [f"{json.dumps(k)}{gap()}:{gap()}{scatter(chance, v, comments)}" for k, v in value.items()]
    elif isinstance(value, list):
        items = [scatter(chance, item, comments) for item in value]
    else:
        return json.dumps(value)
    last = "," if items and comments and chance.random() < 0.3 else ""
    body = ",".join(gap() + item + gap() for item in items) + last + gap()
    return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"


@pytest.mark.parametrize("comments", [False, True])
def test_random_edits_mean_what_they_say_and_keep_every_comment(comments):
    chance = random.Random(1)
    leaves = [1, "a,]//b", None, '"/*', {}, [], {"x": [2]}]
    for _ in range(600):
        value = {key: chance.sample(leaves, chance.randrange(4)) for key in "abc"[: chance.randrange(4)]}
        text = scatter(chance, value, comments)
        document = loose(text) if comments else Document(text)
        for _ in range(4):
            key = chance.choice("abcd")
            if chance.random() < 0.5:
                document.append([key], {"new": [1]})
                value.setdefault(key, []).append({"new": [1]})
            elif value.get(key):
                index = chance.randrange(len(value[key]))
                plain = not isinstance(value[key].pop(index), dict | list)
                document.remove([key, index])
                assert not plain or document.text.count("it's") >= text.count("it's"), text
            elif key in value:
                document.remove([key])
                del value[key]
            assert document.value == value, text
            text = document.text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{"a":1.50}', '{"a":1.50,"k":[true]}'),
        ('{"a": 1e3}\n', '{"a": 1e3, "k": [true]}\n'),
        ("{}\n", '{\n  "k": [\n    true\n  ]\n}\n'),
        ('{\r\n\t"a": "\\u00e9"\r\n}', '{\r\n\t"a": "\\u00e9",\r\n\t"k": [\r\n\t\ttrue\r\n\t]\r\n}'),
        ('{\n "a": 1 // why\n}', '{\n "a": 1, // why\n "k": [\n  true\n ]\n}'),
        ('{\n "a": 1,\n}', '{\n "a": 1,\n "k": [\n  true\n ],\n}'),
    ],
)
def test_an_addition_follows_the_style_and_its_removal_leaves_no_trace(before, after):
    document = loose(before)
    document.append(["k"], True)
    assert document.text == after
    document.remove(["k"])
    assert document.text == before


def test_of_two_members_with_one_name_the_one_that_counts_is_edited():
    document = Document('{"k":[1],"k":[2]}')
    document.append(["k"], 3)
    assert document.text == '{"k":[1],"k":[2,3]}'


@pytest.mark.parametrize("text", ['{"a": NaN}', '{"a": 1,}', "{} // no", "{,}"])
def test_what_only_lenient_parsers_take_is_refused(text):
    with pytest.raises(json.JSONDecodeError):
        Document(text)
