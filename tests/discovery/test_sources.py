"""Bytes to text, and the limits that hold for every reader."""

import gzip
import io
import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from leafwise.discovery.cables import DiscoveryError
from leafwise.discovery.load import load_fabric
from leafwise.discovery.sources import InputFile, read_stream
from leafwise.views.errors import ViewError
from leafwise.views.manifests import read_manifests
from tests.discovery.running import discover, error_of, leaves_from

ROOMS = "host,switch\nn1,Büro\nn2,Bäro\n"
ENCODINGS = ["cp1252", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_names_are_the_same_in_every_encoding(encoding: str) -> None:
    assert leaves_from(discover(stdin=ROOMS.encode(encoding))) == {"n1": "Büro", "n2": "Bäro"}


DAMAGED = {
    "bytes that Windows-1252 lacks": b"host,switch\nn1,a\x81\nn2,a\x8d\n",
    "Shift JIS": "host,switch\nn1,東\nn2,西\n".encode("cp932"),
    "UTF-8 with a BOM and a stray byte": ROOMS.encode("utf-8-sig") + b"# caf\xe9\n",
    "UTF-16 with half a character": ROOMS.encode("utf-16") + b"\n",
    "accents only far down": b"host,switch\n" + b"\n" * 300_000 + b"n1,B\xfcro\nn2,B\xe4ro\n",
    "many colours": "".join(f"\x1b[1m{line}\x1b(B\x1b[m\n" for line in ROOMS.split()).encode(),
}


@pytest.mark.parametrize("data", DAMAGED.values(), ids=DAMAGED)
def test_two_leaves_never_become_one(data: bytes) -> None:
    assert len(set(leaves_from(discover(stdin=data)).values())) == 2


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.text("abÉüñ€✓東─-", min_size=1, max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_is_never_taken_for_a_code_page(name: str, encoding: str) -> None:
    text = f"host,switch\nn1,{name}\n"
    assert read_stream("f", io.BytesIO(text.encode(encoding))).text == text


@pytest.mark.parametrize(
    ("piece", "times", "message"),
    [
        (b"a\n", 4_000_001, "limit of 4,000,000 lines"),
        (b",", 9 * 2**20, "line 2 is longer than the limit"),
        (b"[]," * 2**20 + b"\n", 6, "limit of 16 MiB for YAML and JSON"),
    ],
    ids=["lines", "one line", "JSON"],
)
def test_a_small_gzip_file_cannot_fill_the_memory(piece: bytes, times: int, message: str) -> None:
    assert message in error_of(discover(stdin=gzip.compress(b'{"lldp": [\n' + piece * times, 1)))


def chain(first: str, each: str, length: int) -> str:
    """Each anchor is `each`, with `@` for an alias to the one before."""
    later = (f"a{n}: &a{n} {each.replace('@', f'*a{n - 1}')}\n" for n in range(1, length))
    return f"a0: &a0 {first}\n" + "".join(later)


HOSTILE = {
    "aliases that multiply": (chain("x", "[@, @]", 21), "line 18: the file has more than 500000 values"),
    "merges that multiply": (chain("{k: v}", "{<<: [@, @]}", 19), "more than 500000 values"),
    "aliases of long text": (chain("x" * 9999, "[@, @]", 13), "more than 16 MiB"),
    "aliases that nest": (chain("x", "[@]", 200), "nested more than 100 deep"),
    "a value inside itself": ("a: &a [*a]\n", "line 1: the file has values nested"),
    "brackets": ("a: " + "[" * 200 + "]" * 200 + "\n", "nested more than 100 deep"),
    "a number in base 60": ("a: 1" + ":1" * 3000 + "\n", "thousands of digits"),
    "a wrong tag": ("a: !!bool x\n", "not valid YAML"),
    "a wrong time": ("a: !!timestamp x\n", "not valid YAML"),
}


@pytest.mark.parametrize(("text", "message"), HOSTILE.values(), ids=HOSTILE)
def test_yaml_has_the_same_limits_for_every_command(tmp_path: Path, text: str, message: str) -> None:
    text += "kind: Fabric\nspec: {wiring: [{nodes: n1, leaves: [a]}]}\n"
    (tmp_path / "f").write_text(text)
    with pytest.raises(DiscoveryError, match=message):
        load_fabric(tmp_path / "f")
    with pytest.raises(ViewError, match=message):
        read_manifests(InputFile("f", text))


def test_ordinary_aliases_and_json_escapes_are_read() -> None:
    labels = {"team": "a"}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p", "labels": labels}, "again": labels}
    assert read_manifests(InputFile("f", yaml.safe_dump(pod)))[0].raw == pod
    assert read_manifests(InputFile("f", json.dumps(pod | {"note": "🚀"})))[0].kind == "Pod"


def test_an_accent_is_the_same_composed_or_not() -> None:
    assert leaves_from(discover(stdin="host,switch\nn1,\u00e9\nn2,e\u0301\n")) == {"n1": "é", "n2": "é"}


def test_a_markdown_fence_is_passed_over() -> None:
    text = "```yaml\n- topology: t\n  block:\n    blocks: [{block: a, nodes: n1}]\n```\n"
    assert leaves_from(discover(stdin=text)) == {"n1": "a"}
