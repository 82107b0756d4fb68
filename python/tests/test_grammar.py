"""The TextMate grammar. Its rules are all single matches, in the part of Oniguruma that Python's `re` shares."""

import json
import re

from support import ROOT

EXTENSION = ROOT / "editors" / "vscode"
(DECLARED,) = json.loads((EXTENSION / "package.json").read_text())["contributes"]["grammars"]
RULES = json.loads((EXTENSION / DECLARED["path"]).read_text())["patterns"]
SCANNER = re.compile("|".join(f"(?P<rule{number}>{rule['match']})" for number, rule in enumerate(RULES)))


def scopes(line):
    return {found[0]: RULES[int(found.lastgroup[4:])]["name"].removesuffix(".tile") for found in SCANNER.finditer(line)}


def test_words_are_told_apart_by_their_place():
    header = scopes("kernel k<T: f16 | e4m3>(out y: T[Größe], static flag: bool) { tune BM = 0xff | 1e-6; // if")
    assert header.items() >= {
        ("k", "entity.name.function"),
        ("e4m3", "support.type"),
        ("out", "storage.modifier"),
        ("Größe", "entity.name.type"),
        ("tune", "keyword.other"),
        ("BM", "variable.other.constant"),
        ("0xff", "constant.numeric"),
        ("1e-6", "constant.numeric"),
        ("// if", "comment.line.double-slash"),
    }
    body = scopes('let out = x[0..tune]; print("// if", out);')
    assert (body["out"], body["tune"], body["0"]) == ("variable.other", "variable.other", "constant.numeric")
    assert body['"// if"'] == "string.quoted.double"


def test_it_knows_every_keyword_of_the_parser():
    parser = (ROOT / "kernels-dsl" / "src" / "syntax" / "cursor.rs").read_text(encoding="utf-8")
    keywords = re.findall(r'"(\w+)"', re.search(r"const KEYWORDS.*?= \[(.*?)\]", parser, re.DOTALL)[1])
    assert keywords and [word for word in keywords if scopes(word)[word].startswith("variable")] == []


def test_it_covers_all_of_the_examples():
    lines = [line for file in ROOT.glob("examples/kernels/*.tile") for line in file.read_text("utf-8").splitlines()]
    assert lines and [line for line in lines if SCANNER.sub("", line).strip()] == []
