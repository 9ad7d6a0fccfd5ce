import random
import subprocess
import sys

import pytest

from minigrad.cli import main

ABC = ["a=5", "b=3", "c=2"]


def test_the_main_job(tmp_path):
    command = [sys.executable, "-m", "minigrad", "J = 3(a + bc)", *ABC, "-o", "J.svg"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", check=True).stdout
    assert all(line in out for line in ("∂J/∂b = 3×2 = 6", "v = a + u   11", "dJ/db = 3 * c"))
    assert "∂u/∂b = c = 2" in (tmp_path / "J.svg").read_text("utf-8")


@pytest.mark.parametrize(
    "words",
    [
        ["3*(a+b*c)", *ABC],
        ["J = 3×(a − −b·c)", *ABC],
        ["u = bc; v = a + u; J = 3v;", *ABC],
        ["J(a, b, c) = 3a + 3 b c", *ABC],
        ["3(a + bc)", "a", "=", "5,", "b=6/2", "c=", "2"],
        ["a=5; b=3; c=2; J = 3(a+bc)"],
        ["-3(-a - bc)", *ABC],
        ["3a + c√(9b²)", *ABC],
        ["3(a + ln(e^(bc)))", *ABC],
        ["3a + 3b*w[1] + 0sum(w)", "a=5", "b=3", "w=[1,", "2]"],
        ["3(a + b*np.abs(c))", *ABC],
    ],
)
def test_spellings(words, capsys):
    assert main(words) == 0
    lines = capsys.readouterr().out.splitlines()
    assert any(line.startswith("J =") and line.endswith(" 33") for line in lines)
    assert any(line.startswith("∂J/∂b") and line.split("   ")[0].endswith("= 6") for line in lines)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["3(a + b", *ABC], "expected ')', at column 8"),
        (["a + q", *ABC], "q has no value"),
        (["a $ b", *ABC], "▶$"),
        (["abc", *ABC, "ab=1"], "could be"),
        (["a/2b", *ABC], "add brackets"),
        (["sum(Xw)", "X=[[1,2],[3,4]]", "w=[1,2]"], "write @"),
        (["foo(a)", *ABC], "no function foo"),
        (["w", "w=[1,2]"], "sum("),
        (["w", "w=[[1],[1,2]]"], "same shape"),
        (["__import__('os')"], "no function"),
        (["a*9^9^9^9", *ABC], "not finite"),
        (["(" * 5000 + "a", *ABC], "nested"),
        (["log(-a)", *ABC], "log"),
        (["a", "a=1", "a=2"], "already"),
        (["1+1"], "no variables"),
        (["a", "a=1,5"], "name=value"),
    ],
)
def test_a_mistake_gets_one_line(words, message, capsys):
    assert main(words) == 1
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1


@pytest.mark.filterwarnings("ignore::minigrad.BroadcastWarning")
def test_any_text_gives_a_result_or_one_line(capsys):
    rng = random.Random(0)
    values = ["a", "b", "w", "M", "2", "0", "1e308", "ab", "e", "w[0]", "[a,b]"]
    joins = ["+", "-", "*", "/", "^", "@", "", " ", ",", ";", "=", "²", ".T", "|", "\0", "é", "(", ")", "[", "]"]
    calls = ["sum", "log", "max", "det", "inv", "softmax", "sqrt", "", "norm", "relu", "trace", "sort", "prod", "std"]

    def text(depth):
        if not depth:
            return rng.choice(values)
        inner = text(depth - 1) + rng.choice(joins[: rng.choice([6, 6, 6, 20])]) + text(rng.randrange(depth))
        return f"{rng.choice(calls)}({inner})"

    for _ in range(250):
        source = text(rng.randint(1, 3))
        status = main([source, "a=2", "b=-1", "w=[1,2]", "M=[[1,2],[3,5]]"])
        out, error = capsys.readouterr()
        assert "forward" in out if status == 0 else error.count("\n") == 1, source
