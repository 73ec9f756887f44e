import shutil
import tempfile

import jinja2

from evenscore.offline.report.template_cache import template_cache


def filled(source, cache):
    loader = jinja2.DictLoader({"page": source})
    return jinja2.Environment(loader=loader, bytecode_cache=cache).get_template("page").render(n=2)


def test_a_changed_template_is_not_taken_from_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert filled("{{ n }}", template_cache()) == "2"
    assert len(list(tmp_path.rglob("*.cache"))) == 1
    assert filled("{{ n + 1 }}", template_cache()) == "3"


def test_a_page_is_made_though_nothing_can_be_kept(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    cache = template_cache()
    shutil.rmtree(tmp_path)
    assert filled("{{ n }}", cache) == filled("{{ n }}", template_cache()) == "2"
