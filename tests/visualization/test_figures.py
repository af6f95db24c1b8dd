import math
from itertools import combinations
from xml.etree import ElementTree

import awkward as ak
import IPython
import matplotlib
import pytest
from example_row import make_example_row, make_truth_node
from IPython.core.interactiveshell import InteractiveShell
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.mathtext import MathTextParser

import jettok
from jettok.physics.species import load_builtin_species
from jettok.visualization.figures import render_figure
from jettok.visualization.jet_view import PALETTE, TEXT_COLOUR, UNLINKED_COLOUR
from jettok.visualization.notebook import register_notebook_formatters
from jettok.visualization.particle_names import convert_to_html, get_mathtext_name, get_node_name
from jettok.visualization.style import use_hep_style

ROW = make_example_row()


def get_axes(figure, title):
    return next(axes for axes in figure.axes if axes.get_title("left") == title)


def get_labels(figure, title):
    """The texts of a tree, without the subtitle."""
    return [text.get_text() for text in get_axes(figure, title).texts[1:]]


def make_wide_tree(pion_count):
    """A top quark whose W has many pions, each harder than the b hadron."""
    tree = [make_truth_node(-1, 5, 900.0), make_truth_node(0, 6, 900.0), make_truth_node(1, 24, 895.0)]
    tree[2]["energy"] = math.hypot(895.0, 80.4)
    tree += [make_truth_node(2, 211, 10.0 + index) for index in range(pion_count)]
    b_index = len(tree)
    products = [make_truth_node(b_index, pid, 2.5) for pid in (-411, 211)]
    return [*tree, make_truth_node(1, 511, 5.0, flight=2.0), *products]


def assert_labels_are_readable(figure):
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [*figure.texts, *(text for axes in figure.axes for text in axes.texts)]
    with use_hep_style():
        # A text's box includes room for ascenders and descenders.
        boxes = [text.get_window_extent(renderer).padded(0, -4) for text in texts if text.get_text()]
    assert min(text.get_fontsize() for axes in figure.axes for text in axes.texts) >= 12
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_labels_have_typeset_names_flights_and_confidences():
    labels = get_labels(jettok.draw(ROW), "Predicted")
    assert labels[:6] == ["$B^{0}$", "75%", "35 GeV  3.2 mm", r"$\overline{B}{}^{0}$", "75%", "35 GeV"]


def test_constituent_has_the_colour_of_its_predicted_decay_in_both_trees():
    tree = [*ROW["tree"][:4], make_truth_node(0, 13, 10.0, constituent=2)]  # the muon is predicted to be prompt
    figure = jettok.draw(ROW | {"tree": tree})
    predicted, true = (
        {text.get_text(): text.get_color() for text in get_axes(figure, title).texts} for title in ("Predicted", "True")
    )
    assert true["$D^{+}$"] == predicted["$D^{+}$"] == predicted["$B^{0}$"] == PALETTE[0]
    assert true[r"$\mu^{-}$"] == predicted[r"$\mu^{-}$"] == TEXT_COLOUR
    assert true[r"$\overline{\nu}{}_{\mu}$"] == UNLINKED_COLOUR


@pytest.mark.parametrize("flavour", [5, 21, 15])
def test_largest_jet_fits_a_slide(jets, flavour):
    selected = jets[jets.flavour == flavour]
    jet = selected[ak.argmax(ak.num(selected.truth))].to_list()
    figure = jettok.draw(jet | {"tree": jet["truth"], "file": "directory/" * 100})
    assert figure.get_size_inches() == pytest.approx([40 / 3, 7.5])
    assert_labels_are_readable(figure)


def test_summary_keeps_resonances_and_heavy_flavour_and_counts_the_rest():
    figure = jettok.draw(make_wide_tree(60))
    labels = get_labels(figure, "Decay chain")
    assert {"$t$", "$W^{+}$", "895 GeV  m = 80 GeV", "$B^{0}$", "$D^{-}$", "69 GeV"} <= set(labels)
    (remainder,) = (label for label in labels if "more particles" in label)
    hidden_count = 60 - (labels.count(r"$\pi^{+}$") - 1)
    assert remainder == f"{hidden_count} more particles  {sum(range(10, 10 + hidden_count))} GeV"
    assert_labels_are_readable(figure)


def test_complete_figure_has_every_node():
    figure = jettok.draw(ROW | {"truth": make_wide_tree(40)}, complete=True)
    assert get_labels(figure, "True").count(r"$\pi^{+}$") == 41
    assert get_labels(figure, "Reconstructed") == ["$h^{+}$", "20 GeV  #1  \u22125.0\u03c3", r"$\mu^{-}$", "10 GeV  #2"]
    assert_labels_are_readable(figure)


@pytest.mark.parametrize("complete", [False, True])
@pytest.mark.parametrize(
    ("changes", "expected_titles"),
    [
        ({"reco": [], "truth": [], "tree": None}, []),
        ({"reco": [], "truth": ROW["truth"][:1], "tree": None}, ["True"]),
        ({"reco": [ROW["reco"][2] | {"parent": -1}], "truth": [], "tree": None}, ["Constituents", "Reconstructed"]),
    ],
    ids=["empty", "bare root", "one constituent without d0"],
)
def test_degenerate_jet_is_drawn(changes, expected_titles, complete):
    figure = jettok.draw(ROW | changes, complete=complete)
    assert [axes.get_title("left") for axes in figure.axes] == expected_titles
    assert ("No constituents" in [text.get_text() for text in figure.texts]) == (not changes["reco"])


def test_figure_neither_changes_nor_depends_on_rc_params():
    expected = render_figure(jettok.draw(ROW))
    assert b"TeXGyreHeros" in expected
    with matplotlib.rc_context({"font.family": "serif", "mathtext.it": "serif", "xtick.direction": "out"}):
        rc_params = matplotlib.rcParams.copy()
        assert render_figure(jettok.draw(ROW)) == expected
        assert matplotlib.rcParams == rc_params


@pytest.mark.parametrize(
    ("pid", "expected"),
    [
        (-431, "$D_{s}^{-}$"),
        (543, "$B_{c}^{*+}$"),
        (-5312, r"$\overline{\Xi}_{b}^{\prime +}$"),
        (102134, r"$\Lambda(1520)^{0}$"),
        (0, "unlisted"),
        (4900111, "PDG 4900111"),
    ],
)
def test_particle_name_is_typeset(pid, expected):
    assert get_mathtext_name(pid) == expected


@pytest.mark.full
def test_every_species_has_valid_mathtext_and_html():
    parser = MathTextParser("path")
    for pid in load_builtin_species().pid.tolist():
        name = get_node_name(make_truth_node(0, pid, 1.0))
        assert name.startswith("$")
        assert parser.parse(name).width > 0
        assert not set(convert_to_html(name)) & set("\\{}^_$"), name


def test_file_name_stays_text_in_svg():
    svg = render_figure(jettok.draw(ROW | {"file": "--><b> $\\bad{$\x1b\udcff.root", "tree": None}, ("tree",)))
    assert not ElementTree.fromstring(svg).findall(".//{*}b")
    assert rb"$\bad{$\x1b\udcff.root" in svg


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((None,), "^jet must .* not NoneType None"),
        (("p.parquet",), "^jet must .* not str 'p.parquet'"),
        ((ak.Array([ROW]),), "^jet must .* not an awkward array"),
        (({"pt": 3},), "^jet must .* not dict {'pt': 3}"),
        ((ROW | {"truth": 5},), r"^jet\['truth'\] must .* not int 5"),
        ((ROW, "truth"), "^sides must .* not 'truth'"),
        ((ROW, ("true",)), r"^sides must .* not \('true',\)"),
        (({"reco": ROW["reco"]}, ("tree",)), r"^sides=\('tree',\) selects no tree"),
    ],
)
def test_wrong_argument_is_named_with_its_value(arguments, message):
    with pytest.raises(jettok.JettokError, match=message):
        jettok.draw(*arguments)


def test_notebook_draws_only_single_jets_and_complete_trees():
    rows = ak.Array([ROW, ROW])
    format_value = InteractiveShell.instance().display_formatter.format
    try:
        register_notebook_formatters(IPython)
        for value in (jettok.attach_vector_behavior(rows)[0], rows[["reco", "file"]][0], rows.truth[0]):
            assert "<svg" in format_value(value)[0]["image/svg+xml"]
        for value in (rows, rows.truth, rows.truth[0][1:], rows.truth[0][0], ak.flatten(rows.reco), rows.event):
            bundle, _ = format_value(value)
            assert "image/svg+xml" not in bundle
            assert bundle["text/plain"]
    finally:
        InteractiveShell.clear_instance()
