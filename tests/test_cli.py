import random
import re
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_close

from minigrad.cli import main
from minigrad.cli.problem import problem_of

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
        (["a + price", *ABC], "price has no value"),
        (["a + q", *ABC, "-o", "J.svg"], "a picture needs values: give q="),
        (["a $ b", *ABC], "▶$"),
        (["abc", *ABC, "ab=1"], "could be"),
        (["a/2b", *ABC], "add brackets"),
        (["sum(Xw)", "X=[[1,2],[3,4]]", "w=[1,2,3]"], "(2, 2)"),
        (["x^T x^T"], "no shapes"),
        (["foo(a)", *ABC], "no function foo"),
        (["w", "w=[1,2]"], "sum("),
        (["w", "w=[[1],[1,2]]"], "same shape"),
        (["__import__('os')"], "no function"),
        (["a*9^9^9^9", *ABC], "not finite"),
        (["(" * 5000 + "a", *ABC], "nested"),
        (["log(-a)", *ABC], "log"),
        (["a", "a=1", "a=2"], "already"),
        (["1+1"], "no variables"),
        (["a", "5"], "name=value"),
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
    joins = [
        "+",
        "-",
        "*",
        "/",
        "^",
        "@",
        "",
        " ",
        ",",
        ";",
        "=",
        "²",
        ".T",
        "|",
        "||",
        "^T",
        "\0",
        "é",
        "(",
        ")",
        "[",
        "]",
    ]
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
        assert "forward" in out or "formulas alone" in out if status == 0 else error.count("\n") == 1, source


CIRCUIT = ["f = 1/(1+e^-(w0x0 + w1x1 + w2))", "w0=2", "x0=-1", "w1=-3", "x1=-2", "w2=-3"]


@pytest.mark.parametrize(("options", "gates"), [([], 8), (["--no-fold"], 8), (["--fold"], 1)])
def test_an_exams_circuit_has_a_box_and_a_line_for_each_gate(options, gates, capsys, tmp_path):
    assert main([*CIRCUIT, *options, "-o", str(tmp_path / "f.dot")]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert sum(line.startswith("∂f/∂") for line in lines) == 5 + gates
    assert len(re.findall(r"id=box\d+ ", (tmp_path / "f.dot").read_text("utf-8"))) == 5 + gates
    assert any(re.match(r"∂f/∂w1 = .* = −0.3932\b", line) for line in lines)


x, y, w, A = np.array([1.0, -2]), np.array([0.5, 3]), np.array([2.0, 1]), np.array([[1.0, 2], [3, 5]])
p, q = 0.7, 1.3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x^T A x", x @ A @ x),
        ("x^TAy + xᵀy", x @ A @ y + x @ y),
        ("w·x", w @ x),
        ("sum(x y^T A)", np.sum(np.outer(x, y) @ A)),
        ("r = (y - Aw)^T; r (y - Aw)", np.sum((y - A @ w) ** 2)),
        ("tr(A^T A)", np.trace(A.T @ A)),
        ("||Ax||^2", np.sum((A @ x) ** 2)),
        ("p‖Ax - y‖² + q||w||_1", p * np.sum((A @ x - y) ** 2) + q * 3),
        ("||p| - 1| + 2|q|", abs(p - 1) + 2 * q),
        ("sin p", np.sin(p)),
        ("sin 2p cos q", np.sin(2 * p) * np.cos(q)),
        ("psinq", p * np.sin(q)),
        ("sin p^2 + sin^2(p) + cos² q", np.sin(p**2) + np.sin(p) ** 2 + np.cos(q) ** 2),
        ("ln p / q", np.log(p) / q),
        ("q log p + (1-q) log(1-p)", q * np.log(p) + (1 - q) * np.log(1 - p)),
        ("1/2 (q - 3p)^2", (q - 3 * p) ** 2 / 2),
        ("½p²", p**2 / 2),
        ("3p^2q + p^2/2", 3 * p**2 * q + p**2 / 2),
        ("e^p/(1+e^p)", np.exp(p) / (1 + np.exp(p))),
        ("T = 3; (1+p)^T", (1 + p) ** 3),
    ],
)
def test_it_reads_as_on_paper(text, expected):
    problem = problem_of(text, "x=[1,-2]; y=[.5,3]; w=[2,1]; A=[[1,2],[3,5]]; p=.7; q=1.3")
    assert_close(problem.result.item(), expected)


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ("sin x", ["dJ/dx = cos(x)"]),
        ("y = x^x", ["y = x**x", "dy/dx = y * (log(x) + 1)"]),
        ("1/2 (y - wx)^2", ["dJ/dw = (w * x - y) * x"]),
        ("x^T A x + b^T x + c", ["dJ/dx = (A + A.T) @ x + b", "dJ/dc = 1"]),
        ("||Wx||^2", ["dJ/dx = 2 * W.T @ W @ x"]),
        ("sqrt(theta - 2)", ["dJ/dtheta = 1 / (2 * J)"]),
    ],
)
def test_with_no_values_it_gives_formulas_alone(text, lines, capsys):
    assert main([text]) == 0
    out = capsys.readouterr().out
    assert set(lines) <= set(out.splitlines()) and "forward" not in out


@pytest.mark.parametrize(
    "words",
    [["x^2", "x=1,5"], ["x=1,5; x^2"], ["e^2x", "x=1"], ["e^-kt"], ["1/2x"], ["x^1/2"], ["sin x/2"], ["sin^-1 x"]]
    + [["sin x y"], ["sum(A^-1)", "A=[[1,2],[3,4]]"]],
    ids=" ".join,
)
def test_two_readings_get_a_question(words, capsys):
    assert main(words) == 1
    out, error = capsys.readouterr()
    assert not out and "?" in error and error.count("\n") == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("g(x) = x^2; J = g(x+1)", "dJ/dx = 2 * (x + 1)"),
        ("f(x) = x^2; g(x) = sin x; f(g(x))", "dJ/dx = 2 * sin(x) * cos(x)"),
        ("-sum(y log softmax(z))", "dJ/dz = sum(y) * softmax(z) - y"),
        ("sum(log softmax(z))", "dJ/dz = 1 - N * softmax(z)\n  where N is the length"),
        ("A sin(ωt + φ)", "dJ/dA = sin(ω * t + φ)"),
        ("sigma(w_1x_1) + ReLU(b)", "J = sigmoid(w_1 * x_1) + relu(b)"),
        ("√2x", "is this under the root"),
        ("f(x) = f(x); f(y)", "nested more than"),
    ],
)
def test_definitions_and_formulas_for_any_length(text, expected, capsys):
    main([text])
    assert expected in "".join(capsys.readouterr())
