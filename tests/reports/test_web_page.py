"""report.html, as text and in Chromium."""

import base64
import html
import io
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from convsmith.reports import charts
from tests.support import FOLDER, TINY, assert_same_run, make_tree, result_of, rows_of, succeed, write_plugin

HOSTILE = "<script>alert(1)<script> <img src=x onerror=alert(2)> <a href='x'>a %{x}"
ROW = "</script><script>alert(3)</script><a href='//x'>b</a>"


@pytest.fixture(scope="module")
def own_photographs(once):
    """An experiment whose second row learns nothing, so that the two differ on images of every class."""

    def make(folder):
        make_tree(folder / "photos", classes={HOSTILE: (30, 30, 220), "=green": (30, 220, 30), "red": (220, 30, 30)})
        overrides = [*FOLDER[:-2], "recipe.epochs=2", "recipe.batch_size=8", f"data.root={folder / 'photos'}"]
        rows = [{"name": "good"}, {"name": ROW, "overrides": ["recipe.lr=0"]}]
        values = {"title": "<h1>&amp;", "seeds": [0, 1], "baseline": "good", "overrides": overrides, "rows": rows}
        (folder / "mine.yaml").write_text(yaml.safe_dump(values))
        succeed(
            "task=sweep",
            f"experiment={folder / 'mine.yaml'}",
            "metrics=[ece,rotation_error]",
            f"run_dir={folder / 'sweep'}",
        )

    return once("own_photographs", make) / "sweep"


def page_of(folder, *overrides):
    succeed("task=report", f"input={folder}", "run_dir=report", *overrides)
    return Path("report/report.html").read_text()


def commands_of(page):
    return [
        shlex.split(line)[1:]
        for line in html.unescape(re.search(r'(?s)id="commands">(.*?)</pre>', page)[1]).splitlines()
    ]


def pictures_of(page):
    found = re.findall(r'<img src="data:image/png;base64,([^"]+)" alt="The test image ([^"]+)"', page)
    return {html.unescape(name): Image.open(io.BytesIO(base64.b64decode(html.unescape(data)))) for data, name in found}


def test_names_stay_text_and_photographs_stay_out_unless_asked_for(own_photographs):
    page = page_of(own_photographs)
    assert "<script>alert" not in page and "<img src=x" not in page and "&lt;script&gt;alert(1)" in page
    assert (
        "Right more often in good" in page
        and ">=green<" in page
        and not pictures_of(page)
        and ".jpg" not in page.partition("</script>")[0]
    )
    pictures = pictures_of(page_of(own_photographs, "task.photographs=true"))
    assert pictures
    for name, picture in pictures.items():
        assert np.array_equal(picture, Image.open(own_photographs.parent / "photos/val" / name))
    (sweep, report) = commands_of(page)
    assert sweep[0] == "task=sweep" and "metrics=[ece,rotation_error]" in sweep and report[0] == "task=report"


def test_the_classes_are_those_that_differ_most(small_sweep):
    page = page_of(small_sweep, "task.baseline=activation=relu")
    errors = [
        [float(row["top1_error"] or 0) for row in rows_of(small_sweep / f"{job}/per_class.csv")] for job in range(4)
    ]
    gaps = np.mean(errors[2:], 0) - np.mean(errors[:2], 0)
    table = page.partition('class="pair"')[2].partition("</table>")[0]
    shown = re.findall(r'<tr><td class="text">(\d)</td>.*<td>([^<]+)</td></tr>', table)
    assert [float(gap.replace("−", "-")) for _, gap in shown] == pytest.approx(
        [gaps[int(label)] for label, _ in shown], abs=0.01
    )
    assert abs(gaps[int(shown[0][0])]) == pytest.approx(np.abs(gaps).max()) and pictures_of(page)


@pytest.mark.slow
@pytest.mark.parametrize("lacking", [None, "1"])
def test_its_commands_repeat_it_all(small_sweep, lacking):
    shutil.copytree(small_sweep, "my sweep", ignore=shutil.ignore_patterns(lacking or "nothing"))
    succeed("task=evaluate", "input=my sweep", "metrics=ece")
    for command in commands_of(page_of("my sweep")):
        succeed(*command)
    assert_same_run("my sweep/3", "my sweep_again/3")
    tables = (rows_of(f"{folder}/report.csv") for folder in ("report", "my sweep_again/report"))
    assert len({repr(sorted(row["ece_mean"] for row in table)) for table in tables}) == 1


@pytest.mark.slow
def test_its_commands_keep_plugins_callbacks_added_epochs_and_variants():
    Path("mine/recipe").mkdir(parents=True)
    Path("mine/recipe/digits.yaml").write_text("defaults: [_base, _self_]\nname: digits\nlr: 0.3\ncrop: none")
    plugin = write_plugin("@convsmith.register('metric')\ndef sure(logits, labels): return logits.max()")
    timer = "+callbacks.timer._target_=lightning.pytorch.callbacks.Timer"
    succeed(
        "-m",
        "-cd",
        "mine",
        *TINY,
        "trainer.limit_train_batches=2",
        timer,
        "logger=tensorboard",
        "seed=0,1",
        "run_dir=sweep",
    )
    succeed("task=evaluate", "input=sweep", plugin, "metrics=sure")
    for has_added_epochs in (False, True):
        if has_added_epochs:
            succeed("resume=sweep/1", timer, "recipe.epochs=3")
        commands = commands_of(page_of("sweep"))
        assert ("-m" in commands[0]) != has_added_epochs and "logger" not in str(commands)
        for command in commands:
            succeed(*command)
        assert [result_of(f"sweep{end}/1")["loss"] for end in ("", "_again")] == [result_of("sweep/1")["loss"]] * 2
        shutil.rmtree("sweep_again")


def test_a_seed_that_stopped_early_cuts_no_other_seeds_curve():
    curves = charts._thinned([[9.0, 7, 5, 3, 1], [5.0, 3]], points=3)
    assert curves["mean"]["values"] == [7, 5]
    assert curves["seeds"][0] == {"first": 1, "stride": 2, "values": [9, 5, 1]}


def wait_for_figures(page):
    page.wait_for_selector(".chart:not([aria-busy=false])", state="detached")


def under_the_pointer(page, chart, across):
    """The text that a figure shows at this share of its width."""
    wait_for_figures(page)
    page.locator(chart).scroll_into_view_if_needed()
    box = page.locator(chart).bounding_box()
    page.mouse.move(box["x"] + across * box["width"], box["y"] + box["height"] / 2, steps=3)
    return page.locator(".bk-tooltip-content:visible").inner_text()


@pytest.fixture
def browse():
    """Opens report.html without a network. Any request, dialog or error in the page fails the test."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs Debian's chromium")
    faults = []

    def browse(width=1280):
        page = browser.new_context(viewport={"width": width, "height": 800}, offline=True).new_page()
        page.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.goto(Path("report/report.html").absolute().as_uri())
        wait_for_figures(page)
        return page

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browse
    assert faults == []


def column_of(page, heading):
    headings = page.locator("#rows th").all_text_contents()
    return page.locator(f"#rows td:nth-child({headings.index(heading) + 1})").all_text_contents()


@pytest.mark.slow
def test_it_sorts_switches_and_shows_values_under_the_pointer(own_photographs, browse):
    page_of(own_photographs, "task.photographs=true")
    page = browse()
    assert page.title() == "<h1>&amp;" and HOSTILE in page.inner_text(".pair")
    for order in (["good", ROW], [ROW, "good"]):
        page.get_by_role("button", name="Top-1 error (%)").first.click()
        assert column_of(page, "Row") == order

    page.select_option("#column", "train_loss")
    losses = [float(rows_of(own_photographs / f"good-seed{seed}/metrics.csv")[0]["train_loss"]) for seed in (0, 1)]
    good, other = under_the_pointer(page, "#curves", 0.3).splitlines()
    assert good == f"good: {np.mean(losses):.4g} at 1" and other.startswith(f"{ROW}: ")
    before = page.locator("#curves").screenshot()
    page.locator(".switches input").first.uncheck()
    assert under_the_pointer(page, "#curves", 0.3) == other and "good" not in under_the_pointer(
        page, "#rotation_error", 0.5
    )
    page.check("#each-seed")
    wait_for_figures(page)
    assert page.locator("#curves").screenshot() != before and page.locator("a").count() == 0

    phone = browse(width=390)
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    assert phone.evaluate("[...document.images].every((image) => image.naturalWidth)")


@pytest.mark.slow
def test_a_thousand_long_runs_stay_under_15_mb(digits_run, browse):
    config, result = yaml.safe_load((digits_run / "config.yaml").read_text()), result_of(digits_run)
    random, columns = np.random.default_rng(0), list(rows_of(digits_run / "metrics.csv")[0])
    for number in range(1000):
        (folder := Path("many", str(number))).mkdir(parents=True)
        config["recipe"]["lr"], config["seed"] = 0.01 * (1 + number // 2), number % 2
        (folder / "config.yaml").write_text(yaml.dump(config, Dumper=yaml.CSafeDumper))
        (folder / "result.json").write_text(
            json.dumps(result | {"seed": number % 2, "top1_error": 20 * random.random()})
        )
        np.savetxt(
            folder / "metrics.csv", random.random((300, len(columns))), "%f", ",", header=",".join(columns), comments=""
        )
    assert len(page_of("many").encode()) < 15e6
    page = browse()
    page.get_by_role("button", name="Top-1 error (%)").first.click()
    errors = [float(cell.split()[0]) for cell in column_of(page, "Top-1 error (%)")]
    assert len(errors) == 500 and errors == sorted(errors)
    page.get_by_role("button", name="Show all 500 lines").click()
    assert page.locator("#rows tbody tr").last.is_visible()
