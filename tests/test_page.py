"""The HTML page in a browser, on a projector, a laptop and a phone."""

import re
import shutil

import numpy as np
import pictured
import pytest
import scipy.special
from helpers import assert_close, bce, central_differences
from playwright.sync_api import sync_playwright
from programs import program

import minigrad as mg
from minigrad.explain.picture.figures import number

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
WINDOWS = {"projector": (1920, 1080), "laptop": (1280, 680), "phone": (375, 667)}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


def opener(browser, tmp_path, window):
    width, height = WINDOWS[window]
    context = browser.new_context(viewport={"width": width, "height": height}, has_touch=True, offline=True)
    page, errors = context.new_page(), []
    page.set_default_timeout(10_000)
    page.on("pageerror", errors.append)
    page.on("request", lambda request: request.url.startswith("file:") or errors.append(request.url))

    def open_page(drawing):
        page.goto("about:blank")
        page.goto(drawing.save(tmp_path / "page.html").as_uri())
        return page

    yield open_page
    context.close()
    assert not errors


@pytest.fixture(params=WINDOWS)
def show(browser, tmp_path, request):
    yield from opener(browser, tmp_path, request.param)


@pytest.fixture
def show_once(browser, tmp_path):
    yield from opener(browser, tmp_path, "laptop")


@pytest.fixture(scope="module")
def network():
    return pictured.network(3)[0]


def example():
    a, b, c = mg.parameter(5), mg.parameter(3), mg.parameter(2)
    u = b * c
    v = a + u
    J = 3 * v
    return mg.draw(J)


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def box(page, statement):
    return page.get_by_role("button", name=re.compile("^" + re.escape(statement) + "( |$)")).first


def said(element):
    """The text in it that can be seen."""
    script = """e => [...e.querySelectorAll("text")].filter(t => getComputedStyle(t).visibility == "visible")
        .map(t => t.textContent.trim()).join(" ")"""
    return " ".join(element.evaluate(script).split())


def step(page):
    return int(page.text_content("#count").split("/")[0])


CURRENT = """() => {
    const lit = document.querySelector(".current"), stage = document.getElementById("stage").getBoundingClientRect();
    if (!lit) return null;
    const { left, right, top, bottom } = lit.getBoundingClientRect();
    const fonts = [...lit.querySelectorAll("text")]
        .map(t => parseFloat(getComputedStyle(t).fontSize) * t.getScreenCTM().a);
    const isInView = left >= stage.left && right <= stage.right && top >= stage.top && bottom <= stage.bottom;
    return { isInView, font: Math.min(...fonts) };
}"""


def test_a_caption_gives_the_reason_and_nothing_shows_early(show):
    page = show(example())
    assert said(box(page, "u = bc")) == "u = bc" and said(box(page, "c")) == "c 2"
    press(page, "Space")
    assert page.text_content("#caption") == "Forward: u = bc = 6, from b = 3 and c = 2."
    assert said(box(page, "u = bc")) == "u = bc 6" and "∂" not in said(page.locator("#stage"))
    for _ in range(7):
        page.click("#next")
    assert said(box(page, "c")) == "c 2" and "∂u/∂c" not in said(page.locator("#stage"))
    press(page, "PageDown")
    assert "∂J/∂c = ∂J/∂u × ∂u/∂c = 3 × 3 = 9" in page.text_content("#caption")
    assert {lit.get_attribute("aria-label") for lit in page.locator(".box.lit").all()} == {"c", "u = bc"}
    assert said(box(page, "c")) == "c 2 ∂J/∂c = 3b = 3×3 = 9"
    press(page, "Home")
    assert "∂" not in said(page.locator("#stage"))


def test_terms_arrive_one_by_one(show):
    x = mg.parameter(3)
    u, v = x**2, 5 * x
    J = u + v
    page = show(mg.draw(J))
    press(page, "End")
    assert "term 2 of 2" in page.text_content("#caption") and said(box(page, "x")).endswith("1×5 + 1×6 = 11")
    press(page, "ArrowLeft")
    assert "∂J/∂v × ∂v/∂x = 1 × 5" in page.text_content("#caption") and said(box(page, "x")) == "x 3 ∂J/∂x = 1×5 + …"


def test_the_mark_on_a_nan_waits_for_its_step(show):
    x = mg.parameter(1)
    with np.errstate(invalid="ignore"):
        u = np.sqrt(x - 2)
    page = show(mg.draw(2 * u, theme="light"))

    def is_marked():
        colour = box(page, "u = sqrt(v)").locator(".outline").evaluate("e => getComputedStyle(e).stroke")
        return colour == "rgb(179, 24, 109)", "not finite" in said(page.locator("#stage"))

    press(page, "Space")
    assert is_marked() == (False, False)
    press(page, "Space")
    assert is_marked() == (True, True)


def test_each_step_is_in_view_and_legible_and_the_buttons_stay_put(show, network):
    page = show(network)
    places, last = set(), 0
    while step(page) > last:
        last, current = step(page), page.evaluate(CURRENT)
        assert current is None or current["isInView"] and current["font"] >= 11.9
        places.add(str([page.locator(button).bounding_box() for button in ("#back", "#next")]))
        press(page, "Space")
    assert len(places) == 1 and last > 15
    assert page.evaluate("[document.documentElement.scrollWidth, document.documentElement.scrollHeight]") == list(
        page.viewport_size.values()
    )


def test_zoom_and_pan(show, network):
    page = show(network)
    stage = page.locator("#stage").bounding_box()
    x, y = stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2

    def change(action):
        before = box(page, "W2").bounding_box()
        action()
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        after = box(page, "W2").bounding_box()
        return after["width"] / before["width"], after["x"] - before["x"]

    def touch(kind, *offsets):
        points = [{"x": x + offset, "y": y, "id": i} for i, offset in enumerate(offsets)]
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    session = page.context.new_cdp_session(page)
    page.click("#fit")
    page.mouse.move(x, y)
    assert change(lambda: (page.mouse.wheel(0, -120), page.wait_for_timeout(200)))[0] > 1.2
    assert change(lambda: press(page, "+"))[0] > 1.2 > 0.9 > change(lambda: press(page, "-"))[0]
    pinch = change(lambda: (touch("touchStart", -30, 30), touch("touchMove", -60, 60), touch("touchEnd")))
    assert pinch[0] == pytest.approx(2, rel=0.05)
    assert change(lambda: press(page, "Shift+ArrowRight")) == pytest.approx((1, -80), abs=0.5)
    drag = change(lambda: (page.mouse.down(), page.mouse.move(x + 50, y), page.mouse.up()))
    assert drag == pytest.approx((1, 50), abs=0.5) and page.locator("#panel").is_hidden()
    press(page, "0")
    whole = page.locator(".graph").bounding_box()
    assert whole["width"] <= stage["width"] and whole["height"] <= stage["height"] and step(page) == 1


def test_the_keys_and_a_reload(show):
    page = show(example())
    page.click("#next")
    page.click("#back")
    press(page, "Space", "PageDown")  # The Back button has the focus.
    assert step(page) == 3
    page.click("#what-if")
    page.focus("#knob0")
    press(page, "Space", "ArrowLeft")
    assert step(page) == 4 and page.input_value("#knob0") == "5"
    page.evaluate(
        "document.activeElement.blur(); addEventListener('keydown', e => window.taken ||= e.defaultPrevented)"
    )
    press(page, "Control+0", "Control+-", "Meta+ArrowRight", "Alt+ArrowRight", "F3")
    assert step(page) == 4 and not page.evaluate("window.taken")
    page.reload()
    assert step(page) == 4


def test_the_inspector_by_keyboard_alone(show):
    X, W = np.arange(80.0).reshape(40, 2), mg.parameter([[1, 2], [3, 4]])
    Z = X @ W
    L = np.sum(Z)
    page = show(mg.draw(L))
    inspector = page.locator("#inspector")

    def tab_to(label):
        for _ in range(30):
            press(page, "Tab")
            if (
                page.evaluate("document.activeElement.getAttribute('aria-label') ?? document.activeElement.innerText")
                == label
            ):
                return press(page, "Enter")
        pytest.fail(f"Tab does not reach {label}")

    tab_to("Z = X @ W")
    assert "Not computed yet" in inspector.inner_text() and inspector.locator("canvas").count() == 0
    press(page, "End")
    assert inspector.locator("canvas").count() == 2 and inspector.locator("pre").inner_text() == "Z = X @ W"
    assert "test_page.py, line" in inspector.inner_text()
    tab_to("Table")
    assert [float(cell) for cell in inspector.locator("td").all_inner_texts()] == (X @ W.data).ravel().tolist()
    press(page, "Escape")
    assert inspector.is_hidden() and page.evaluate("document.activeElement.ariaLabel") == "Z = X @ W"
    tab_to("W")
    assert inspector.locator("td").all_inner_texts() == ["1", "2", "3", "4", "1560", "1560", "1600", "1600"]
    assert "Xᵀ @ dZ" in inspector.inner_text()


def test_a_folded_box_opens_in_place(show):
    x, w = mg.parameter(2), mg.parameter(3)
    h = np.exp(x * w - 6)
    J = 5 * h
    page = show(mg.draw(J, fold=True))
    page.click("#fit")
    box(page, "h").click()
    page.get_by_text("Open this box").click()
    outer, inner = box(page, "h").bounding_box(), box(page, "u = xw").bounding_box()
    assert outer["x"] < inner["x"] < inner["x"] + inner["width"] < outer["x"] + outer["width"]
    press(page, "Escape", "Space", "Space")
    assert page.text_content("#caption") == "Forward: u = xw = 6, from x = 2 and w = 3."
    current = page.evaluate(CURRENT)
    assert current["isInView"] and current["font"] >= 11.9
    page.reload()
    press(page, "End")
    assert said(box(page, "u = xw")).endswith("= 5×1 = 5")
    page.click("#fit")
    box(page, "h").locator(".badge").click()
    assert box(page, "u = xw").count() == 0 and "∂J/∂h" in said(box(page, "h"))


def test_what_if(show):
    page = show(example())
    page.click("#what-if")
    page.get_by_label("b", exact=True).and_(page.locator("input")).fill("−1,5")
    assert said(box(page, "J = 3v")).startswith("J = 3v 6 ") and said(box(page, "c")).endswith("3×(−1.5) = −4.5")
    page.fill("#knob0", "five")
    assert said(box(page, "J = 3v")).startswith("J = 3v 6 ")
    page.click("#reset")
    page.get_by_label("Nudge c by 0.001").click()
    assert re.search("J moved by 0.009, to 33.009.* = 9 × 0.001 = 0.009", page.text_content("#outcome"))
    page.click("#reset")
    page.fill("#rate", "0.1")
    page.click("#descend")
    assert [page.input_value(f"#knob{i}") for i in range(3)] == ["4.7", "2.4", "1.1"]
    assert "from 33 to 22.02" in page.text_content("#outcome")


def after_changing(page, arrays):
    """The result and each input's gradient, once the inputs have been typed in."""
    script = """(typed) => {
        for (const label of document.querySelectorAll(".knob label")) {
            if (!(label.textContent in typed)) continue;
            label.control.value = typed[label.textContent];
            label.control.dispatchEvent(new Event("input"));
        }
        const entries = (index) => quantities[index].table.flat();
        const named = [...boxes.values()].filter((box) => box.gradients.length);
        const result = entries(content.pictures[0].boxes.at(-1).value)[0];
        return [result, Object.fromEntries(named.map((box) => [box.name, entries(box.gradients[0].quantity)]))];
    }"""
    typed = {
        name + (str(list(index)) if index else ""): float(x)
        for name, array in arrays.items()
        for index, x in np.ndenumerate(array)
    }
    assert page.text_content("#why-not") == ""
    return page.evaluate(script, typed)


def black_scholes(s, v):
    d = (np.log(s[0] ** 2 + 1) + v**2) / v
    return np.sum(scipy.special.ndtr(3 * d) * scipy.special.erf(s[1]))


def leaky(s, v):
    z = s * v
    return np.sum(np.where(z > 0, z, 0.1 * z)) + np.max(z) + np.abs(s).prod() + np.cumsum(s)[1]


def gathered(s, v):
    m = np.stack([s, s**2])[[1, 1, 0]].copy()
    m[0, 1] = v
    return mg.nn.cross_entropy(m, np.array([1, 0, 1])) + np.var(m) + np.linalg.norm(s)


def saturating(s, v):
    return np.sum(bce(1 / (1 + np.exp(-s * v * 40)), np.array([0, 1])))


@pytest.mark.parametrize("f", [black_scholes, leaky, gathered, saturating])
def test_what_if_has_pythons_numbers(f, show_once):
    s, v = mg.parameter([0.1, -0.2]), mg.parameter(0.3)
    page = show_once(mg.draw(f(s, v)))
    for point in ({"s": np.array([-0.8, 0.6]), "v": 0.7}, {"s": np.array([1.5, -2.5]), "v": 1.9}):
        value, slopes = after_changing(page, point)
        expected, gradients = mg.value_and_grad(f, (0, 1))(*point.values())
        assert_close(value, expected, 1e-10)
        assert_close(slopes["s"] + slopes["v"], np.append(*gradients), 1e-10)


@pytest.mark.parametrize("seed", range(12))
def test_what_if_on_generated_programs(seed, show_once):
    _, f, args = program(seed, 4)
    x, v = map(mg.parameter, args)
    page = show_once(mg.draw(f(x, v)))
    if reason := page.text_content("#why-not"):
        assert "taken from a tensor" in reason or "single numbers" in reason
        return
    new_x, new_v = -args[0] / 2, args[1] + 0.3
    value, slopes = after_changing(page, {"x": new_x, "v": new_v})
    assert_close(value, f(mg.tensor(new_x), new_v).item(), 1e-10)
    assert_close(slopes["x"], central_differences(lambda x: f(mg.tensor(x), new_v).item(), new_x).ravel(), 1e-5)


def test_what_if_follows_data_too(show_once):
    x, y, w = np.array([1, 2]), 1, mg.parameter([0.3, -0.4])
    a = mg.sigmoid(w @ x)
    L = -(y * np.log(a) + (1 - y) * np.log(1 - a))
    _, slopes = after_changing(show_once(mg.draw(L)), {"x": np.array([2.5, -1])})
    assert_close(slopes["w"], (scipy.special.expit(1.15) - 1) * np.array([2.5, -1]))


def test_what_if_follows_the_data_of_a_loop(show_once):
    w, L = mg.parameter(0.5), 0
    for x, y in [(1, 2), (2, 3), (3, 5)]:
        L = L + (w * x - y) ** 2
    value, slopes = after_changing(show_once(mg.draw(L)), {"x": np.array([4, 0, -2])})
    assert (value, slopes["w"]) == (0 + 9 + 36, [24])


def test_what_if_holds_the_data_that_it_cannot_vouch_for(show_once):
    z, y, x = mg.parameter([1, 2, 3]), np.array([0, 1, 0]), 2.0
    p = mg.softmax(z)
    L = -np.sum(y * np.log(p))
    assert "y cannot be changed: the formulas use that" in show_once(mg.draw(L)).text_content("#fixed")
    w = mg.parameter(3)
    page = show_once(mg.draw(scaled(w, x) + scaled(w, 2.0)))
    assert page.locator(".knob label").all_text_contents() == ["w"]


def test_the_mark_on_a_nan_follows_what_if(show_once):
    x = mg.parameter(3)
    u = np.sqrt(x - 2)
    page = show_once(mg.draw(2 * u))
    press(page, "Space", "Space")
    for typed in (1, 6):
        after_changing(page, {"x": typed})
        assert ("not finite" in page.text_content("#caption")) == bool(page.locator(".marked").count()) == (typed == 1)


def scaled(x, factor):
    return x * factor


def masked(x):
    mask = x > 0
    return np.sum(x * mask)


@pytest.mark.parametrize(
    ("f", "reason"),
    [
        (masked, "x > 0 (test_page.py, line"),
        (lambda x: np.sum(x * np.floor(x)), "np.floor(x) (test_page.py, line"),
        (lambda x: np.sum(scaled(x, x > 0)), "x > 0 (test_page.py, line"),
        (lambda x: np.sum(np.sqrt(np.sum((x[:, None, None] - x[:, None]) ** 2, -1))), "stable form"),
        (lambda x: np.sum(x / x[0].item()), "was taken from a tensor"),
        (lambda x: np.sum(x * x.detach()), "was taken from a tensor"),
        (lambda x: np.sort(x)[0], "was taken from a tensor"),
        (lambda x: x[np.argmax(x)], "was taken from a tensor"),
        (lambda x: np.sum(x[x > 0]), "an index"),
        (lambda x: np.linalg.det(np.diag(x)), "det does not run on single numbers"),
        (lambda x: np.sum(x * np.ones((1000, 1))), "more than 2,000 entries"),
    ],
)
def test_what_if_refuses_what_it_cannot_follow(f, reason):
    assert reason in re.search('"whyNot":"(.*?)"', mg.draw(f(mg.parameter([1.5, -2, 3]))).page().html)[1]


def test_the_script_writes_numbers_as_python_does(show_once):
    rng = np.random.default_rng(0)
    numbers = (rng.normal(size=300) * 10.0 ** rng.integers(-9, 12, 300)).tolist() + [
        0,
        -0.0,
        1000.1,
        1e7,
        9999.96,
        1e-4,
    ]
    assert show_once(example()).evaluate("xs => xs.map(x => number(x))", numbers) == [number(x) for x in numbers]


def test_large_arrays_are_summarised(show_once, tmp_path):
    X, w = np.repeat(np.arange(64.0), 20_000).reshape(-1, 100), mg.parameter(np.ones(100))
    page = show_once(mg.draw(np.sum(X @ w)))
    box(page, "X").click()
    page.get_by_text("Table").first.click()
    assert "the mean of a block of its 1,280,000 entries" in page.inner_text("#inspector")
    assert page.locator("#inspector td:last-child").all_inner_texts() == [str(i) for i in range(64)]
    assert (tmp_path / "page.html").stat().st_size < 300_000


def test_users_text_stays_text(show):
    names = ["</script><img src=x onerror=alert(1)>", "<!--<script>", '"&amp;$title', "${at}\\N"]
    inputs = [mg.parameter(1, name=name) for name in names]
    total = np.exp(np.stack(inputs).sum())  # </pre><b id=marked>
    page = show(mg.draw(total, title="</title><b id=marked>"))
    press(page, "End")
    for name in names:
        assert name in said(page.locator("#stage"))
    box(page, "total").focus()
    press(page, "Enter")
    assert "</pre><b id=marked>" in page.inner_text("#inspector")
    press(page, "w")
    assert page.locator(".knob label").all_inner_texts() == names
    assert page.title() == "</title><b id=marked>" and page.locator("img, #marked").count() == 0


def test_a_notebook_shows_it_inline(show):
    page = show(example())
    page.goto("about:blank")
    page.set_content(2 * example().page(height=500)._repr_html_())
    first, second = (page.frame_locator("iframe").nth(i) for i in range(2))
    first.locator("#next").click()
    assert [frame.locator("#count").inner_text() for frame in (first, second)] == ["2 / 10", "1 / 10"]


def test_a_page_can_be_made_after_the_parameters_have_changed():
    w = mg.parameter([1.0, 2])
    L = np.sum(np.tanh(w) ** 2)
    drawing = mg.draw(L)
    before = drawing.page().html
    L.backward()
    w -= w.grad
    assert drawing.page().html == before
    with pytest.raises(RuntimeError, match="graph is gone"):
        L.backward()
