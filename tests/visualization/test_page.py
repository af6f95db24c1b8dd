"""The HTML page in chromium, opened from a file, and the command that writes it."""

import json
import re
import shutil

import awkward as ak
import pyarrow.parquet as pq
import pytest
from example_row import make_example_row, make_reco_node, make_truth_node
from playwright.sync_api import sync_playwright

import jettok
from jettok.storage.predictions import PREDICTIONS_FORMAT, PREDICTIONS_KEY

ROW = make_example_row()
HOSTILE_TEXT = "\"'></template></title></script><img src=x onerror=document.title=1>{{7*7}}$\\bad{$&amp;é"


@pytest.fixture(scope="module")
def browser():
    if not (executable := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def open_page(browser, tmp_path):
    """Opens HTML as a file. Afterwards, checks that the page logged no error and requested nothing but itself."""
    page = browser.new_page(offline=True)
    path = tmp_path / "opened.html"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def open_html(html):
        path.write_text(html, "ascii")
        page.goto(path.as_uri())
        return page

    yield open_html
    page.close()
    assert set(requests) == {path.as_uri()}
    assert not errors


def write_predictions(path, rows):
    table = ak.to_arrow_table(ak.Array(rows), extensionarray=False)
    pq.write_table(table.replace_schema_metadata({PREDICTIONS_KEY: json.dumps({"format": PREDICTIONS_FORMAT})}), path)


def get_highlighted_keys(page, selector):
    return page.eval_on_selector_all(f"{selector}.highlighted", "elements => elements.map(e => e.dataset.key)")


def make_cascade_row():
    """B0 -> D- mu+, where D- has constituent 1 and the muon is constituent 2. Constituent 3 is prompt."""
    tree = [
        make_truth_node(-1, 5, 35.0),
        make_truth_node(0, 511, 30.0, flight=3.0),
        make_truth_node(1, -411, 20.0, flight=1.0),
        make_truth_node(2, -211, 20.0, constituent=1),
        make_truth_node(1, -13, 10.0, constituent=2),
        make_truth_node(0, 211, 5.0, constituent=3),
    ]
    return ROW | {"tree": tree, "reco": [*ROW["reco"], make_reco_node(0, 211, 1.0, 5.0, 0.2, 0.001)]}


def test_clicking_a_decay_highlights_its_constituents(open_page):
    page = open_page(jettok.format_html([make_cascade_row()]))
    b_button, d_button = page.locator("[data-side=tree] button").all()
    b_button.click()
    assert get_highlighted_keys(page, "circle") == get_highlighted_keys(page, "tr") == ["c1", "c2"]
    assert page.get_by_role("status").inner_text() == "B0 has the constituents #1, #2."

    d_button.click()
    for selector in ("circle", ".track", "tr", "[data-side=truth] li"):
        assert get_highlighted_keys(page, selector) == ["c1"]
    opacities = page.eval_on_selector_all(".track", "tracks => tracks.map(track => +getComputedStyle(track).opacity)")
    assert opacities[0] == 1 > opacities[1]
    assert [button.get_attribute("aria-pressed") for button in (b_button, d_button)] == ["false", "true"]

    d_button.click()
    assert get_highlighted_keys(page, "") == []


def test_keyboard_selects_jets_and_decays(open_page):
    empty_row = ROW | {"reco": [], "truth": [], "tree": None, "status": "no constituents"}
    page = open_page(jettok.format_html([empty_row, make_cascade_row()]))
    for key in ("ArrowLeft", "ArrowDown"):
        page.keyboard.press(key)
    assert page.locator("h2").inner_text() == "No constituents"
    for key in ("ArrowRight", "ArrowRight", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    assert page.locator("select").input_value().startswith("Jet 1")
    assert get_highlighted_keys(page, "circle") == ["c1"]
    page.keyboard.press("Escape")
    assert get_highlighted_keys(page, "") == []
    for key in ("Shift+Tab", "Enter"):
        page.keyboard.press(key)
    assert get_highlighted_keys(page, "circle") == ["c1", "c2"]
    page.select_option("select", index=0)
    assert page.locator("h2").inner_text() == "No constituents"
    assert page.get_by_role("status").inner_text() == ""


def test_hostile_names_and_labels_stay_text(open_page, run, tmp_path):
    file_name = HOSTILE_TEXT.replace("/", "") + ".parquet"
    row = {name: ROW[name] for name in ("reco", "event", "jet")}
    row |= {"file": f"{HOSTILE_TEXT}\n\u202e", "label": HOSTILE_TEXT, "status": HOSTILE_TEXT, f"p_{HOSTILE_TEXT}": 0.5}
    write_predictions(file_name, [row])
    run("show", file_name, "--out", "jets.html")
    page = open_page((tmp_path / "jets.html").read_text())
    assert page.title() == page.locator("h1").inner_text() == file_name
    assert page.locator("#origin").inner_text() == rf"{HOSTILE_TEXT}\n\u202e, event 7, jet 1, label {HOSTILE_TEXT}."
    assert page.locator("#tags").inner_text() == f"Predicted: p_{HOSTILE_TEXT} 0.5. Status: {HOSTILE_TEXT}."
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 1)


def test_page_shows_its_limit(open_page):
    rows = ak.Array([ROW] * 3)
    page = open_page(jettok.format_html(rows, 2, first_index=5))
    assert page.locator("option").count() == 2
    assert page.locator("#limit").inner_text().startswith("Jets 5 to 6. The input has more jets than this page's limit")
    assert open_page(jettok.format_html(rows, 3)).locator("#limit").inner_text() == "Jets 0 to 2."
    assert open_page(jettok.format_html(rows[:0])).locator("#limit").inner_text() == "The input has no jets."


def test_command_selects_jets_across_batches(run, tmp_path, monkeypatch):
    monkeypatch.setattr("jettok.storage.predictions.ROW_GROUP_SIZE", 2)
    write_predictions("rows.parquet", [ROW | {"event": event} for event in range(9)])

    def find_events():
        return [int(event) for event in re.findall(r"event (\d+),", (tmp_path / "jets.html").read_text())]

    assert "continue with --jet 5" in run("show", "rows.parquet", "--out", "jets.html", "--jet", 1, "--max-jets", 4)
    assert find_events() == [1, 2, 3, 4]
    assert "continue" not in run("show", "rows.parquet", "--out", "jets.html", "--cut", "event > 5", "--max-jets", 3)
    assert find_events() == [6, 7, 8]
    assert "only 9 jets" in run("show", "rows.parquet", "--out", "other.html", "--jet", 9, fails=True)
    assert "--max-jets 4 applies only to a page" in run("show", "rows.parquet", "--max-jets", 4, fails=True)
    assert not (tmp_path / "other.html").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("rows.parquet",), "^jets must .* not str 'rows.parquet'"),
        ((ROW,), "^jets must .* not dict"),
        ((ak.Array([[ROW]]),), "^jets must be a one-dimensional"),
        (([ROW], 0), "^max_jets must .* not 0"),
    ],
)
def test_wrong_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.format_html(*arguments)
