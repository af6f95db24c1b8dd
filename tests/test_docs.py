"""Each page's commands and Python run in order, at a small size, and give the results that the page shows."""

import doctest
import gzip
import re
import shlex
import shutil
from pathlib import Path

import awkward as ak
import pytest
import typer
import uproot
from jet_collection_samples import write_nanoaod
from root_helpers import get_sample_events
from writers import generate_pythia_events, make_delphes_branches, write_tree

import jettok
from jettok.cli.main import app

ROOT = Path(__file__).parents[1]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "hub_configs/pretrained/README.md"]
SIZE_REDUCTIONS = {
    r"--jets \d+": "--jets 5 --workers 1",
    r"--minutes \d+": "",
    r"^train ": "train --steps 2 ",
    r"^evaluate (?!\S+\.parquet)": "evaluate --samples 0 --shifted-jets 0 ",
}
# A file that each command must leave in its output directory.
EXPECTED_OUTPUTS = {
    "convert": "jets-*.parquet",
    "evaluate": "report.html",
    "simulate": "jets-*.parquet",
    "train": "model.safetensors",
}
LHE_TEXT = """<LesHouchesEvents version="1.0">
<init>
2212 2212 6500 6500 0 0 0 0 3 1
1 0 1 1
</init>
<event>
4 1 1 100 0.0078 0.118
21 -1 0 0 501 502 0 0 100 100 0 0 9
21 -1 0 0 502 503 0 0 -100 100 0 0 9
1 1 1 2 501 0 100 0 0 100 0 0 9
-1 1 1 2 0 503 -100 0 0 100 0 0 9
</event>
</LesHouchesEvents>
"""


def format_page_id(page):
    return str(page.relative_to(ROOT))


def find_code_blocks(page):
    return re.findall(r"^```(pycon|python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def check_command_output(command, path):
    if command in EXPECTED_OUTPUTS:
        assert list(path.glob(EXPECTED_OUTPUTS[command]))
    elif path.suffix == ".root":
        with uproot.open(path) as file:
            assert file[file.keys(filter_classname="TTree")[0]].num_entries > 0
    elif command == "predict":
        rows = ak.from_parquet(path)
        assert len(rows) > 0
        assert ak.count(rows.p_b) == len(rows)
    else:
        assert path.stat().st_size > 0


def run_shell_block(code, run):
    for line in re.findall(r"^jettok (.*)", code, re.MULTILINE):
        for pattern, replacement in SIZE_REDUCTIONS.items():
            line = re.sub(pattern, replacement, line)
        command, *arguments = shlex.split(line, comments=True)
        run(command, *arguments)
        if "--out" in arguments:
            check_command_output(command, Path(arguments[arguments.index("--out") + 1]))


def run_doctest_block(code, variables, page):
    test = doctest.DocTestParser().get_doctest(code, {}, page.name, str(page), 0)
    test.globs = variables
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test, out=report.append, clear_globs=False).failed == 0, "".join(report)


@pytest.fixture(scope="module")
def delphes_test_file(tmp_path_factory):
    """Other events than `delphes_file`'s, since `evaluate` does not score training jets."""
    path = tmp_path_factory.mktemp("delphes") / "cc.root"
    write_tree(path, "Delphes", make_delphes_branches(generate_pythia_events("cc", 5)))
    return path


@pytest.mark.parametrize("page", [page for page in PAGES if find_code_blocks(page)], ids=format_page_id)
def test_page_examples_give_the_documented_results(page, run, delphes_file, delphes_test_file, shards):
    shutil.copy(delphes_file, "delphes.root")
    shutil.copy(delphes_test_file, "delphes_test.root")
    if "pfnano.root" in page.read_text():
        write_nanoaod("pfnano.root", get_sample_events())
    Path("tune.cmnd").write_text("Tune:pp = 5")
    Path("unweighted_events.lhe.gz").write_bytes(gzip.compress(LHE_TEXT.encode()))
    if not re.search(r"^jettok .*--out jets\b", page.read_text(), re.MULTILINE):
        shutil.copytree(shards, "jets")
    variables = {}
    for language, code in find_code_blocks(page):
        if language == "sh":
            run_shell_block(code, run)
        elif language == "python":
            exec(compile(code, page.name, "exec"), variables)
        else:
            run_doctest_block(code, variables, page)


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.md")), ids=format_page_id)
def test_page_with_python_shows_a_result(page):
    languages = {language for language, _ in find_code_blocks(page)}
    assert "python" not in languages or "pycon" in languages


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_links_have_targets(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", PAGES, ids=format_page_id)
def test_mentioned_options_exist(page):
    commands = typer.main.get_command(app).commands.values()
    options = {name for command in commands for item in command.params for name in (*item.opts, *item.secondary_opts)}
    assert set(re.findall(r"`(--[a-z][a-z-]*)", page.read_text())) <= options


def test_api_page_lists_exactly_the_public_names():
    listed_names = re.findall(r"^\| `(\w+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE)
    assert sorted(listed_names) == sorted(jettok.__all__)
    assert all(callable(getattr(jettok, name)) for name in listed_names)
