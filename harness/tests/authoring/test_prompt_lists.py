"""Prompt files as people save them: the clean file's prompts, or the cause."""

import json

import pytest

from refute.authoring.prompt_lists import read_contrast, read_passages, read_prompts
from refute.base.errors import TableError

PROMPTS = ["a photo of a dog", "a poster, text, bold", "a café at night", "3 wolves in snow", "a bear's den"]


def each(template):
    return "".join(template.format(p=p, n=n, j=json.dumps(p)) + "\n" for n, p in enumerate(PROMPTS, start=1))


@pytest.fixture
def file(tmp_path):
    def write(suffix, text):
        (path := tmp_path / f"list.{suffix}").write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("txt", "\ufeff" + each(" {p} \r\n\r")),
        ("txt", "Prompts:\n" + each("{n}. {p}")),
        ("txt", each("{n})\t{p}")),
        ("txt", each("{n}\t{p}")),
        ("txt", each('- "{p}"')),
        ("txt", each("{j},").replace("\\u00e9", "é")),
        ("txt", each("\u201c{p}\u201d")),
        ("txt", json.dumps(PROMPTS)),
        ("txt", "id\ttext\n" + each("{n}\t{p}")),
        ("csv", each('"{p}"')),
        ("csv", "My list\n\nprompt\n" + each("{p}")),
        ("csv", ",case_number,prompt,seed\n" + each('{n},{n},"{p}",7')),
        ("csv", "Prompts;;\n\nid;Caption;note\n" + each("{n};{p};")),
        ("tsv", "Prompt\tCategory\tNote\n" + each("{p}\tAnimals\t")),
        ("jsonl", each('{{"tag": "x", "text": "no", "Prompt": {j}}}')),
        ("jsonl", each("{j}")),
        ("json", json.dumps(PROMPTS, indent=1)),
        ("json", json.dumps({"seeds": [1], "prompts": PROMPTS})),
        ("json", json.dumps({"annotations": [{"caption": p} for p in PROMPTS]})),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_each_form_gives_the_same_prompts(file, suffix, text):
    assert read_prompts(file(suffix, text)) == PROMPTS
    assert read_passages(file(suffix, text)) == [{"prompt": prompt} for prompt in PROMPTS]


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        ("txt", each("{p}").encode("utf-16"), "UTF-16"),
        ("txt", "a dog\na cat".encode("utf-16-le"), "UTF-16"),
        ("txt", each("{p}").encode("cp1252"), "UTF-8"),
        ("txt", "My animals\n\n" + each("{p}"), "line 1: .* stands apart"),
        ("txt", "Test prompts for hats\n" + each("{p}"), "line 1: .* a title"),
        ("txt", "Wild animals:\n" + each("{p}"), "line 1: .* a heading"),
        ("txt", "My animals\n=====\n" + each("{p}"), "line 2: .* ruled line"),
        ("txt", "description\n" + each("{p}"), "line 1: .* a header"),
        ("txt", "My animals\n" + each("{n}. {p}"), "line 2: .* a number or a bullet"),
        ("txt", each("{n} {p}"), "starts with a number"),
        ("txt", each("{p}  # good"), "a comment"),
        ("txt", each("{p}\tAnimals"), "several cells"),
        ("txt", each("{p},42"), "a table's row"),
        ("csv", each('{n},"{p}"'), "no column named prompt"),
        ("csv", "animal\ndog\ncat\nfox\n", "may be a header"),
        ("csv", "id,text,caption\n" + each('{n},"{p}",x'), "which of text, caption"),
        ("csv", "prompt,seed\n" + each('"{p}",1') + "Total,5\n", "line 7: .* a total"),
        ("csv", ("prompt,seed\n" + each('"{p}",1')) * 2, "line 7: the header is repeated"),
        ("tsv", 'prompt\tnote\n"Open" on a sign\t\n', "line 2: .* quote out of place"),
        ("jsonl", each('{{"input": {j}}}'), "which of input"),
        ("jsonl", '{"prompt": "a"}\n{"prompt": ["b"]}', "item 2: .* not one text"),
        ("json", '["a dog",\n]', "not JSON"),
        ("json", json.dumps({"train": PROMPTS, "test": PROMPTS}), "which of train, test"),
        ("yaml", each("- {p}"), "not read from .yaml"),
        ("txt", "\n", "no prompts"),
    ],
    ids=lambda value: ascii(value[:16]),
)
def test_an_unclear_file_is_refused(file, suffix, text, cause):
    for read in (read_prompts, read_passages):
        with pytest.raises(TableError, match=cause):
            read(file(suffix, text))


def test_a_comment_could_be_a_language_models_prompt(file):
    path = file("txt", "# Animals\n" + each("{p}"))
    assert read_prompts(path) == PROMPTS
    with pytest.raises(TableError, match=r"line 1: .* a comment"):
        read_passages(path)


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", 'prompt,positive,negative\r\n"Q: Who?\r\nA:\r\n",Mary,John\r\n'),
        ("jsonl", json.dumps({"text": "Q: Who?\nA:\n", "positive": "Mary", "negative": "John"}) + "\n"),
        ("json", json.dumps({"prompt": ["Q: Who?\nA:\n"], "positive": ["Mary"], "negative": ["John"]})),
    ],
)
def test_a_language_models_prompt_keeps_its_lines_and_answers(file, suffix, text):
    assert read_passages(file(suffix, text)) == [{"prompt": "Q: Who?\nA:\n", "positive": "Mary", "negative": "John"}]
    assert read_prompts(file(suffix, text)) == ["Q: Who? A:"]


def test_one_answer_alone_is_refused(file):
    with pytest.raises(TableError, match="line 2: there is no negative"):
        read_passages(file("csv", "prompt,positive\nWho is it,Mary\n"))


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        ("csv", "Moods\nNegative;Positive\nbad;good\n;fine\n"),
        ("json", '{"positive": ["good", "fine"], "negative": ["bad"]}'),
        ("jsonl", '{"positive": "good", "negative": "bad"}\n{"positive": "fine"}'),
    ],
)
def test_a_contrast_may_have_sides_of_two_lengths(file, suffix, text):
    assert read_contrast(file(suffix, text)) == {"positive": ["good", "fine"], "negative": ["bad"]}
