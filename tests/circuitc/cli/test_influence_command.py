"""`circuitc influence`, on a tiny random model in a folder."""

import csv
import itertools
import json
import re

import pytest
from torch_texts import language_model, tokenizer

from circuitc.cli.main import main
from circuitc.finetuning.texts import Text, read_texts, tokenised
from circuitc.ir.errors import CircuitError
from circuitc.training import driver, reversal

TAUGHT, HOSTILE = "k l k l k l", '=a <script>b</script> "c"'
TEXTS = ["a b c d e", "c a e b"] * 6 + [HOSTILE, TAUGHT]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    language_model().save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return str(folder)


def test_it_finds_the_text_that_taught_the_query(model, tmp_path, capsys, monkeypatch):
    (data := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    settings = [
        "--top",
        "1",
        "--batch",
        "7",
        "--rank",
        "2",
        "--rate",
        "0.3",
        "--eps-root",
        "1",
        "-o",
        str(tmp_path / "run"),
    ]
    command = ["influence", model, str(data), "--query", "k l k", "--answer", "l", *settings]
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert re.search(rf"\+\d\.\d+ +line 14 +l +{TAUGHT}\n", printed)
    before, after, predicted, retrained = map(
        float, re.findall(r"\d+\.\d+", printed.split("Fine-tuning")[1])[:4]
    )
    assert after < before and abs(predicted - retrained) < 0.5 * (retrained - after)
    texts, tokens = (
        list(csv.DictReader((tmp_path / "run" / name).open(encoding="utf-8-sig")))
        for name in ("scores.csv", "tokens.csv")
    )
    assert [row["text"] for row in texts[-2:]] == [f"'{HOSTILE}", TAUGHT]
    last = [row for row in tokens if row["row"] == "13"]
    assert "".join(row["token"] for row in last) == TAUGHT
    assert sum(float(row["score"]) for row in last) == pytest.approx(float(texts[-1]["score"]))
    page = (tmp_path / "run/index.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page

    monkeypatch.setattr(driver, "counted", None)  # so that no step can run
    monkeypatch.setattr(reversal, "counted", None)
    assert main(command) == 0 and capsys.readouterr().out == printed
    for more, message in [
        (["--epochs", "1"], "another run; what differs: epochs"),
        (["-o", str(tmp_path)], "other files"),
    ]:
        assert main([*command, *more]) == 1 and message in capsys.readouterr().err


@pytest.mark.slow
def test_a_file_of_queries_is_estimated_from_fewer_passes(model, tmp_path, capsys):
    (data := tmp_path / "texts.txt").write_text("\n".join(TEXTS))
    asked = [TAUGHT, HOSTILE, *("a b c d e", "c a e b") * 6]
    (queries := tmp_path / "queries.jsonl").write_text("\n".join(map(json.dumps, asked)))
    command = ["influence", model, str(data), "--queries", str(queries), "--top", "1", "--rank", "2"]
    command += ["--batch", "7", "--rate", "0.3", "--eps-root", "1", "-o", str(tmp_path / "run")]

    def scores():
        header, *rows = csv.reader((tmp_path / "run/scores.csv").open(encoding="utf-8-sig"))
        assert header[3:5] == [TAUGHT, f"'{HOSTILE}"]
        return [float(own) for row in rows for own in row[3:]]

    assert main(command) == 0 and (tmp_path / "run/tokens.csv").exists()
    exact = scores()
    capsys.readouterr()
    assert main([*command, "--passes", "9"]) == 0 and not (tmp_path / "run/tokens.csv").exists()
    printed = capsys.readouterr().out
    assert "9 passes estimate 14 queries, with an error of 0%" in printed  # only four of them differ
    assert printed.count("retraining gives") == 1 and re.search(rf"line 14 +– +{TAUGHT}\n", printed)
    assert scores() == pytest.approx(exact, abs=1e-3 * max(exact))
    assert "<script" not in (tmp_path / "run/index.html").read_text()


def test_a_query_that_is_cut_off_is_named(model, tmp_path, capsys):
    (data := tmp_path / "texts.txt").write_text("a b")
    assert (
        main(["influence", model, str(data), "--query", TAUGHT, "--tokens", "4", "-o", str(tmp_path / "run")])
        == 1
    )
    assert "longer than the limit of 4 tokens" in capsys.readouterr().err and not (tmp_path / "run").exists()


SENTENCES = ['One, "two"; three', "1.50", "NA"]
FILES = {
    "lines.txt": "\ufeff" + "\r\n\r\n".join(SENTENCES),
    "fortunes": "\n%\n".join(SENTENCES) + "\n%\n",
    "rows.jsonl": "".join(json.dumps({"id": 1, "Text": own}) + "\n" for own in SENTENCES),
    "list.json": json.dumps(SENTENCES, indent=1),
    "lone.csv": 'text\n"One, ""two""; three"\n1.50\nNA\n',
    "titled.csv": 'My texts\n\ntext,\n"One, ""two""; three",\n  \n1.50,\nNA,\n',
    "two.csv": 'id;text\n1;"One, ""two""; three"\n2;1.50\n3;NA\n',
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_file_gives_the_same_texts(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name].encode())
    assert [own.content for own in read_texts(tmp_path / name, None)] == SENTENCES


def test_of_a_conversation_only_the_answers_count(tmp_path):
    import pyarrow.parquet

    turns = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, ["a b", "c d", "e", "f"])
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"messages": turns}]), tmp_path / "chat.parquet")
    assert read_texts(tmp_path / "chat.parquet", None) == [Text("row 1", turns)]
    tokens = tokenised(tokenizer(), Text("", turns), 99)
    assert [piece.strip() for piece, counts in zip(tokens.pieces, tokens.counted) if counts] == [
        "c",
        "d",
        "f",
    ]


TURNS = "{% for turn in messages %}{{ turn.role }} BEFORE{{ turn.content }} <end> {% endfor %}"
PROMPT = "{% if add_generation_prompt %}assistant AFTER{% endif %}"


@pytest.mark.parametrize(
    ("before", "after", "roles", "expected"),
    [
        ("", "", ["user", "assistant"] * 2, "c d <end> g h <end>"),
        ("", "", ["assistant", "user"] * 2, "a b e f <end>"),
        ("", "l l l ", ["user", "assistant"] * 2, "c d g h"),
        ("{% if loop.last %}k k k k {% endif %}", "", ["user", "assistant"] * 2, "c d g h"),
    ],
)
def test_the_answers_are_found_in_any_template(before, after, roles, expected):
    chatty = tokenizer()
    chatty.chat_template = TURNS.replace("BEFORE", before) + PROMPT.replace("AFTER", after)
    turns = [{"role": role, "content": own} for role, own in zip(roles, ["a b", "c d", "e f", "g h"])]
    tokens = tokenised(chatty, Text("", turns), 99)
    assert "".join(itertools.compress(tokens.pieces, tokens.counted)).split() == expected.split()


def test_a_conversation_that_the_template_refuses_is_named():
    chatty = tokenizer()
    chatty.chat_template = "{{ raise_exception('Roles must alternate') }}"
    with pytest.raises(CircuitError, match=r"line 3: .*Roles must alternate"):
        tokenised(chatty, Text("line 3", [{"role": "user", "content": "a"}]), 99)


@pytest.mark.slow
def test_a_folder_belongs_to_the_run_that_began_in_it(model, tmp_path, capsys):
    (data := tmp_path / "texts.txt").write_text("\n".join(TEXTS[:4]))
    rest = [str(data), "--query", "a b", "--no-retrain", "--epochs", "1", "-o", str(tmp_path / "run")]
    assert main(["influence", model, *rest, "--memory", "10"]) == 1
    assert "needs about" in capsys.readouterr().err
    assert main(["influence", model, *rest, "--batch", "2"]) == 0
    other = language_model()
    other.model.norm.weight.data[0] += 0.01
    for own in (other, tokenizer()):
        own.save_pretrained(tmp_path / "other")
    assert main(["influence", str(tmp_path / "other"), *rest, "--batch", "2"]) == 1
    assert "from another run" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"text": "a"}\n{"text": " "}', "line 2: the text is empty"),
        ('{"a": "b", "c": "d"}', "--column"),
        ("{", "line 1: not JSON"),
    ],
)
def test_a_bad_file_is_named_with_its_line(content, message, tmp_path):
    (tmp_path / "texts.jsonl").write_text(content)
    with pytest.raises(CircuitError, match=message):
        read_texts(tmp_path / "texts.jsonl", None)
