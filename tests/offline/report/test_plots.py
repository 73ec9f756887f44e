import re
from base64 import b64decode
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest

from evenscore.core.errors import InputError
from evenscore.offline.api.audit import audit


def report_on(scores, teams, reference="a"):
    data = {"score": scores, "team": teams}
    return audit(data, score="score", group="team", reference=reference, favorable="high").report


def texts(plot):
    return [node.text for node in ElementTree.fromstring(plot.svg()).findall(".//{*}text")]


def page_texts(report):
    images = re.findall(r"svg\+xml;base64,([^\"]+)", report.to_html())
    return [node.text for image in images for node in ElementTree.XML(b64decode(image)).findall(".//{*}text")]


def area(shading):
    polygons = [path.vertices.T for path in shading.get_paths()]
    return sum(abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2 for x, y in polygons)


def test_the_shaded_areas_are_the_positive_and_negative_bias():
    report = report_on(
        np.r_[np.linspace(0.3, 0.7, 2000), np.linspace(0, 0.8, 2000)], ["a"] * 2000 + ["b"] * 2000
    )
    positive, negative = report.plot_distributions().axes[1].collections
    assert area(positive) == pytest.approx(report.bias.worst.positive, rel=0.01)
    assert area(negative) == pytest.approx(report.bias.worst.negative, rel=0.01)


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["$5k to $10k", r"$\frac{$", "_hidden", "<b>&amp;", "女性", "50% {x}"])
def test_a_groups_name_is_drawn_as_it_is_written(name):
    report = report_on(np.linspace(0, 1, 100), ["a"] * 50 + [name] * 50)
    assert {f"“{name}”", f"Favours {name}"} <= set(texts(report.plot_distributions(name)))
    assert f"team: {name}" in texts(report.plot_bias())
    assert {f"“{name}”", f"Favours {name}", f"team: {name}"} <= set(page_texts(report))


@pytest.mark.filterwarnings("error", "ignore::ResourceWarning")
def test_long_names_and_control_characters_still_give_a_well_formed_plot():
    report = report_on(np.linspace(0, 1, 100), ["a"] * 50 + ["b\x01" + "w" * 300] * 50)
    assert max(map(len, texts(report.plot_bias()))) <= 44
    assert max(map(len, page_texts(report))) <= 44


@pytest.mark.filterwarnings("error::UserWarning:matplotlib", "error::RuntimeWarning")
def test_scores_that_are_all_alike_can_be_drawn():
    report = report_on(np.full(100, 0.3), ["a", "b"] * 50)
    assert "Favours b" in texts(report.plot_cut_offs())
    assert "Favours b" in page_texts(report)


def test_the_users_matplotlib_settings_neither_change_a_plot_nor_are_changed(halved):
    usual = halved.report.plot_drivers().svg()
    with matplotlib.rc_context({"font.size": 30, "text.usetex": True}):
        assert halved.report.plot_drivers()._repr_svg_() == usual
        assert matplotlib.rcParams["font.size"] == 30


def test_the_frontier_marks_the_selected_candidate(halved):
    [star] = [line for line in halved.report.plot_frontier().axes[0].lines if line.get_marker() == "*"]
    assert star.get_xydata().tolist() == [
        [halved.facts.chosen.outcome.expected_gini_loss, halved.facts.chosen.outcome.bias]
    ]


def test_a_plot_that_cannot_be_drawn_says_why():
    report = report_on(np.linspace(0, 1, 100), ["a", "b"] * 50)
    with pytest.raises(InputError, match="Choose from 'team: b'"):
        report.plot_cut_offs("c")
    with pytest.raises(InputError, match="need a model"):
        report.plot_drivers()
    with pytest.raises(InputError, match="no segment 'x'"):
        report.plot_distributions(segment="x")
