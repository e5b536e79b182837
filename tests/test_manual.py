import subprocess

import pytest

import manual


def check(page, scheduler=None):
    """Run a page in the working folder, and hold it to its outputs and pictures."""
    examples = manual.read(page)
    real = manual.supply_data(examples)
    remedy = f"Run: python tests/manual.py docs/{page.name}".replace("docs/README", "README")
    for example, printed, _ in manual.run(page, examples, scheduler):
        place = f"{page.name}:{example.line}"
        if real and example.output is not None:
            assert manual.agrees(example.output, printed), f"{place} printed\n{printed}{remedy}"
        for picture in example.pictures:
            assert manual.drawn_from(picture) == example.digest, f"{place} has changed. {remedy}"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, request):
    joins = any(manual.SCHEDULER in example.code for example in manual.read(page))
    check(page, request.getfixturevalue("client").scheduler.address if joins else None)


def test_every_picture_belongs_to_an_example():
    drawn = {p for page in manual.PAGES for each in manual.read(page) for p in each.pictures}
    assert set(manual.ROOT.glob("docs/images/*")) == drawn


@pytest.mark.parametrize(
    "text",
    [
        "```py\nx = 1\n```",
        "```\nx = 1\n```",
        "~~~pycon\n>>> 1\n~~~",
        "```{code-block} python\nx = 1\n```",
        "```console\n$ bayescore demo\n```",
        "```text\nbayescore show model.bayes\n```",
        "Indented:\n\n    import bayescore",
        "- In a list:\n\n  ```python3\n  x = 1\n  ```",
        "```sh\npython -c '\nimport bayescore'\n```",
        "![drawn by nothing](a.png)",
    ],
)
def test_a_block_that_would_not_run_is_refused(text, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(ValueError, match=r"page.md:\d: (nothing runs|no example draws)"):
        manual.read(page)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("1. In a list:\n\n   ```python\n   1 / 0\n   ```", ZeroDivisionError),
        ("```sh\nbayescore show absent.bayes\n```", subprocess.CalledProcessError),
        ("```sh\nfalse | cat\ntrue || bayescore demo\n```", subprocess.CalledProcessError),
        ("```python\nprint('3 states')\n```\n\n```text\n2 states\n```", AssertionError),
        ("```python\nprint(0.53)\n```\n\n```text\n0.51\n```", AssertionError),
        ("```python\nprint('EP')\n```\n\n```text\nexact\n```", AssertionError),
        ("```python\nx = 1\n```\n\n![no figure](a.png)", ValueError),
    ],
)
def test_a_wrong_example_fails(text, error, tmp_path):
    (page := tmp_path / "page.md").write_text(text)
    with pytest.raises(error):
        check(page)


def test_a_refreshed_page_passes_until_its_code_changes(tmp_path):
    code = "import matplotlib.pyplot as plt\nplt.figure(figsize=(1, 1)).gca()\nprint(6 * 7)"
    page = tmp_path / "page.md"
    page.write_text(f"```python\n{code}\n```\n\n```text\n```\n\n![axes](a.png)\n")
    manual.refresh(page)
    assert "```text\n42\n```" in page.read_text()
    check(page)
    page.write_text(page.read_text().replace("(1, 1)", "(2, 1)"))
    with pytest.raises(AssertionError, match="has changed"):
        check(page)
