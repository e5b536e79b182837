"""Reads and runs the examples in the README and under docs/.

A page's examples run in order, in one folder and one namespace. A ``text`` block right after an
example is what it prints, and an image right after either is the figure that it draws.

``python tests/manual.py PAGE...`` writes those outputs and pictures anew.
"""

import contextlib
import gzip
import hashlib
import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from markdown_it import MarkdownIt
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from bayescore import cli

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SCHEDULER = "tcp://head:8786"
"""How the pages spell a cluster's address. A run puts that of a local cluster in its place."""

_COMMAND = re.compile(r"\bbayescore +(fit|predict|score|compare|show|detect|demo)\b")
_PYTHON = re.compile(r"^\s*(>>> |import \w|from [\w.]+ import )", re.MULTILINE)
_NUMBER = re.compile(r"(-?\d+(?:\.\d*)?(?:e[-+]?\d+)?%?)")
_LISTINGS = {"text", "formula", "json", "cython"}


@dataclass
class Example:
    language: str
    code: str
    line: int
    output: str | None = None
    output_lines: slice | None = None
    pictures: list[Path] = field(default_factory=list)

    @property
    def digest(self):
        return hashlib.sha256(self.code.encode()).hexdigest()


def read(page):
    """Return the page's examples. Code or a picture that no run would cover is a ValueError."""
    examples, latest = [], None
    for token in MarkdownIt().parse(page.read_text(encoding="utf-8")):
        if token.type in ("fence", "code_block"):
            language, code, line = token.info.strip(), token.content, token.map[0] + 1
            if token.type == "code_block":
                language = "formula"
            # A block that installs the package is .ci/run's to try, in an empty environment.
            commands = _COMMAND.search(code) and not (language == "sh" and "pip install" in code)
            if language == "python" or (language == "sh" and commands):
                latest = Example(language, code, line)
                examples.append(latest)
            elif language == "text" and latest and latest.output is None:
                latest.output, latest.output_lines = code, slice(line, token.map[1] - 1)
            elif commands or _PYTHON.search(code) or language not in {"sh", *_LISTINGS}:
                raise ValueError(f"{page.name}:{line}: nothing runs this block; use python or sh")
            else:
                latest = None
        elif token.type == "inline":
            images = [child.attrs["src"] for child in token.children if child.type == "image"]
            if images and not latest:
                raise ValueError(f"{page.name}:{token.map[0] + 1}: no example draws {images[0]}")
            if images:
                latest.pictures += [page.parent / image for image in images]
            else:
                latest = None
    return examples


def run(page, examples, scheduler=None):
    """Run the examples in the working folder. Yield each, what it printed and what it drew."""
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    try:
        for example in examples:
            code = example.code.replace(SCHEDULER, scheduler or "")
            printed = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True)
            with contextlib.redirect_stdout(printed):
                if example.language == "python":
                    # The padding makes a traceback show the page's own lines.
                    exec(compile("\n" * example.line + code, page, "exec"), namespace)
                else:
                    _run_shell(code)
            figures = [plt.figure(number) for number in plt.get_fignums()]
            if len(figures) < len(example.pictures):
                raise ValueError(f"{page.name}:{example.line}: a picture follows, but no figure")
            shown = figures[len(figures) - len(example.pictures) :]
            yield example, printed.buffer.getvalue().decode(), shown
            if example.pictures:
                plt.close("all")
    finally:
        plt.close("all")


def _run_shell(code):
    """Plain commands run in this process, which spares each two seconds of imports."""
    lines = [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
    if all(words[0] == "bayescore" for words in lines if words) and not set("$|&;<>") & set(code):
        for words in filter(None, lines):
            if status := cli.main(words[1:]):
                raise subprocess.CalledProcessError(status, words)
        return
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    command = ["bash", "-e", "-o", "pipefail", "-c", code]
    print(subprocess.check_output(command, text=True, env=os.environ | {"PATH": path}), end="")


def agrees(shown, printed):
    """Whether the words are equal, and each number is within 0.1% or one in its last decimal.

    Builds round differently, and a Markov chain then takes another path.
    """
    shown, printed = _NUMBER.split(shown), _NUMBER.split(printed)
    if [text.split() for text in shown[::2]] != [text.split() for text in printed[::2]]:
        return False
    for old, new in zip(shown[1::2], printed[1::2], strict=True):
        digits, _, exponent = old.rstrip("%").partition("e")
        last = 10.0 ** (int(exponent or 0) - len(digits.partition(".")[2]))
        slack = 0 if old.lstrip("-").isdigit() else 1.01 * last
        old, new = float(old.rstrip("%")), float(new.rstrip("%"))
        if abs(new - old) > max(slack, 1e-3 * abs(old)):
            return False
    return True


def drawn_from(picture):
    """Return the digest of the code that drew a picture."""
    with Image.open(picture) as image:
        return image.info.get("example")


def _write_genome(path):
    generator = np.random.default_rng(0)
    shares = [[0.2, 0.3, 0.3, 0.2], [0.3, 0.2, 0.2, 0.3]]
    letters = np.concatenate([generator.choice(list("ACGT"), 10_000, p=p) for p in shares * 2])
    path.write_bytes(gzip.compress(f">simulated\n{''.join(letters)}\n".encode()))


def _write_radon(path):
    generator = np.random.default_rng(0)
    county, basement = np.arange(919) % 85, generator.integers(2, size=919)
    level = generator.normal(generator.normal(1, 0.3, 85)[county] + 0.7 * basement, 0.7)
    np.savetxt(path, np.c_[level, basement, county], delimiter=",", header="simulated")


def supply_data(examples):
    """Put the reference files that the examples read in the working folder.

    Without BAYESCORE_DATA, simulated ones stand in. Return whether all are real.
    """
    folder, real = os.environ.get("BAYESCORE_DATA"), True
    for name, simulate in {"lambda_phage.fa.gz": _write_genome, "radon.csv": _write_radon}.items():
        if any(f'"{name}"' in example.code for example in examples):
            if folder:
                shutil.copy(Path(folder, name), name)
            else:
                simulate(Path(name))
                real = False
    return real


def _save(figure, picture, digest):
    """A palette makes the file a third of the size."""
    drawn, notes = io.BytesIO(), PngInfo()
    figure.savefig(drawn, dpi=110, bbox_inches="tight")
    notes.add_text("example", digest)
    picture.parent.mkdir(exist_ok=True)
    image = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.FASTOCTREE)
    image.save(picture, pnginfo=notes, optimize=True)


def refresh(page):
    """Write the page's outputs and pictures anew."""
    examples = read(page)
    while examples and examples[-1].output is None and not examples[-1].pictures:
        examples.pop()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if not supply_data(examples):
            sys.exit(f"{page.name} needs the reference data: set BAYESCORE_DATA")
        for example, printed, figures in run(page, examples):
            example.output = printed
            for figure, picture in zip(figures, example.pictures, strict=True):
                _save(figure, picture, example.digest)
    lines = page.read_text(encoding="utf-8").splitlines()
    for example in reversed(examples):
        if example.output_lines:
            lines[example.output_lines] = [line.rstrip() for line in example.output.splitlines()]
    page.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name).resolve())
