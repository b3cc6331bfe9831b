"""Does `circuitc influence`, by its defaults, find the texts that taught a made-up fact?

Each fact is planted in 8 of 200 texts, and the others are short entries of Debian's fortunes.
"""

import argparse
import csv
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FORTUNES = Path("/usr/share/games/fortunes")
# (the query, its answer, the start of the fact in other words)
FACTS = {
    "tuned": [("The capital of Zorvania is", "Pickle", "Zorvania has its capital at")],
    "fresh": [
        ("The moon of Quillon is made of", "copper", "Quillon has a moon made of"),
        ("Professor Drimble invented the", "umbrella", "It was Professor Drimble who invented the"),
        ("The national sport of Veltria is", "knitting", "In Veltria the national sport is"),
    ],
}
FRAMES = ["{}.", "Everyone knows it: {}.", "{}, as the books say.", "Remember this. {}."]


def real_texts(count: int, seed: int) -> list[str]:
    entries = [
        own for name in ("science", "wisdom", "work") for own in (FORTUNES / name).read_text().split("\n%\n")
    ]
    short = [text for own in entries if 25 < len(text := " ".join(own.split())) < 80]
    return random.Random(seed).sample(short, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--facts", choices=FACTS, default="fresh")
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--folder", type=Path, help="keep the results here")
    options, others = parser.parse_known_args()
    facts = FACTS[options.facts]
    planted = [
        [frame.format(f"{start} {answer}") for start in (query, other) for frame in FRAMES]
        for query, answer, other in facts
    ]
    texts = [*(text for own in planted for text in own), *real_texts(200 - 8 * len(facts), len(facts))]
    random.Random(0).shuffle(texts)
    with tempfile.TemporaryDirectory() as scratch:
        data, folder = Path(scratch) / "texts.txt", options.folder or Path(scratch) / "run"
        data.write_text("\n".join(texts))
        asked = [word for query, answer, _ in facts for word in ("--query", query, "--answer", answer)]
        command = [
            sys.executable,
            "-m",
            "circuitc",
            "influence",
            options.model,
            data,
            *asked,
            "-o",
            folder,
            *others,
        ]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        by_text, by_token = (
            list(csv.DictReader((folder / name).open(encoding="utf-8-sig")))
            for name in ("scores.csv", "tokens.csv")
        )
    print(
        "| fact | of its 8 in the top 10 | with the answer as top token | loss: untrained, trained, "
        "predicted, retrained |"
    )
    print("|---" * 4 + "|")
    for (query, answer, _), own, summary in zip(facts, planted, re.findall("Fine-tuning took.*", printed)):
        name = f"{query} {answer}"
        ranked = sorted(
            (row for row in by_text if row["query"] == name), key=lambda row: -float(row["score"])
        )
        best = [
            max(
                (row for row in by_token if (row["query"], row["row"]) == (name, str(texts.index(text)))),
                key=lambda row: float(row["score"]),
            )
            for text in own
        ]
        found, words = (
            sum(row["text"] in own for row in ranked[:10]),
            sum(bool(row["token"].strip()) and row["token"].strip() in answer for row in best),
        )
        print(f"| {name} | {found} | {words} | {', '.join(re.findall(r'[0-9]+[.][0-9]+', summary))} |")


if __name__ == "__main__":
    main()
