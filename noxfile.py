"""`nox` runs what CI runs; `nox --list` shows the longer checks.

Every session but `oldest` uses the environment that nox was started from (`pip install -e ".[dev]"`). One
for each would hold torch many times over, at several GB a time.
"""

import nox

nox.options.sessions = ["lint", "types", "imports", "tests"]
nox.options.default_venv_backend = "none"

# Between them, these use each library that has a lower bound.
ON_OLDEST_LIBRARIES = [
    "adapters", "augment", "backends", "devices", "doctor", "download", "export", "extras", "format_2",
    "images", "interface", "nms", "pixels", "predict", "profile", "protocols", "report_files", "run", "score",
    "slurm", "streaming", "suite", "train",
]  # fmt: skip


@nox.session
def lint(session: nox.Session) -> None:
    """ruff, on all code."""
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")


@nox.session
def types(session: nox.Session) -> None:
    """mypy, on the package."""
    session.run("mypy")


@nox.session
def imports(session: nox.Session) -> None:
    """The layers of the package."""
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """The quick tests, a file at a time on each core."""
    spread = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile"]
    session.run("pytest", *spread, *session.posargs, env={"OMP_NUM_THREADS": "1"})


@nox.session
def smoke(session: nox.Session) -> None:
    """Slow: the smoke suite learns, from a wheel and from a git URL, outside the checkout."""
    session.run("pytest", "-m", "slow", "-s", "tests/test_installed.py", *session.posargs)


@nox.session
def overfit(session: nox.Session) -> None:
    """Slow: each model family fits a few real images. Needs ../shared."""
    session.run("pytest", "-m", "slow", "-s", "tests/test_overfit.py", *session.posargs)


@nox.session
def datasets(session: nox.Session) -> None:
    """Slow: all of UAVDT's real labels give the published counts, and are scored. Needs ../shared."""
    session.run("pytest", "-m", "slow", "tests/test_aerial_datasets.py", *session.posargs)


@nox.session
def backends(session: nox.Session) -> None:
    """Slow: every built-in model exports in each precision; torch.compile trains and predicts."""
    session.run("pytest", "-m", "slow", "tests/test_backends.py", "tests/test_export.py", *session.posargs)


@nox.session
def kills(session: nox.Session) -> None:
    """Slow: a suite that is killed at 30 seeded moments ends with the same weights and tables."""
    session.run("pytest", "-m", "slow", "-s", "tests/test_stopping.py", *session.posargs)


@nox.session
def slurm(session: nox.Session) -> None:
    """Slow: a suite on a single-node Slurm that the test starts, with requeued jobs. Needs root and Slurm."""
    session.run("pytest", "-m", "slow", "tests/test_slurm.py", *session.posargs)


@nox.session
def intervals(session: nox.Session) -> None:
    """Slow: in 1,000 simulated experiments of each kind, 95% intervals hold the true score that often."""
    session.run("pytest", "-m", "slow", "-s", "tests/test_statistics.py", *session.posargs)


@nox.session
def variants(session: nox.Session) -> None:
    """Slow: every variant of the waveuav, cgwt and all suites trains briefly, and is scored and profiled."""
    session.run("pytest", "-m", "slow", "-s", "tests/test_paper_suites.py", *session.posargs)


@nox.session(python="3.12", venv_backend="venv", reuse_venv=True)
def oldest(session: nox.Session) -> None:
    """Slow: tests under Python 3.12, with torch 2.11 and the oldest allowed version of every library."""
    project = nox.project.load_toml("pyproject.toml")["project"]
    extras = project["optional-dependencies"]
    required = [*project["dependencies"]]
    for name in extras.keys() - {"dev", "export-gpu"}:
        required += extras[name]
    pinned = [requirement.replace(">=", "==") for requirement in sorted(required) if ">=" in requirement]
    session.install("--no-compile", *pinned, "-e", ".", "hotcoco", "hypothesis", "pytest", "PyWavelets")
    session.run("pytest", *(session.posargs or [f"tests/test_{name}.py" for name in ON_OLDEST_LIBRARIES]))
