"""nodecheck as users install it: in a clean environment, away from the checkout."""

import json
import shutil
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.alone  # the whole file, so that the installs are made once


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed, so that a build leaves nothing in it and takes nothing stale from it."""
    copy = tmp_path_factory.mktemp("source") / "nodecheck"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist"))
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], ["commit", "--no-verify", "-m", "All"]):
        run(*git, *command, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    (built,) = folder.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def installed(repository, wheel, tmp_path_factory):
    """Two environments without torch, by what each was installed from."""
    sources = {"wheel": wheel, "git": f"git+{repository.as_uri()}"}
    folders = {name: tmp_path_factory.mktemp(f"from-{name}") for name in sources}

    def install(name):
        run(sys.executable, "-m", "venv", "--without-pip", folders[name])
        pip = [sys.executable, "-m", "pip", "--python", folders[name] / "bin/python"]
        run(*pip, "install", "--no-compile", sources[name])

    with ThreadPoolExecutor() as pool:
        list(pool.map(install, sources))
    return folders


def test_the_wheel_holds_every_file_of_the_product_under_one_name(repository, wheel):
    tracked = run("git", "ls-files", "nodecheck", "checks", "playbooks", cwd=repository).splitlines()
    expected = {name if name.startswith("nodecheck/") else f"nodecheck/{name}" for name in tracked}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == expected
    assert "nodecheck/playbooks/host-down.md" in expected


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_explains_itself_and_claims_no_other_name(installed, source, tmp_path):
    (packages,) = installed[source].glob("lib/python*/site-packages")
    assert not {"checks", "playbooks", "tests", "torch"} & {entry.name for entry in packages.iterdir()}
    nodecheck = installed[source] / "bin/nodecheck"
    assert "host.reach" in run(nodecheck, "list", cwd=tmp_path)
    assert run(nodecheck, "explain", "host-down", cwd=tmp_path) == (ROOT / "playbooks/host-down.md").read_text()


@pytest.mark.parametrize(
    ("source", "options", "env"),
    [("wheel", ["--python", sys.executable], {}), ("git", [], {"VIRTUAL_ENV": sys.prefix})],
    ids=["wheel with --python", "git URL with an active environment"],
)
def test_an_install_measures_four_hosts_at_their_shaped_rate(make_cluster, installed, tmp_path, source, options, env):
    cluster = make_cluster(4, mbit=400)
    command = [installed[source] / "bin/nodecheck", "run", "--hosts", cluster.hostfile, "--output", "run.json"]
    printed = cluster.controller.run([*command, *options], cwd=tmp_path, env=env).stdout
    assert printed.startswith("PASS")
    measurements = json.loads((tmp_path / "run.json").read_text())["measurements"]
    of_all = [m for m in measurements if m["name"] == "all_reduce" and m["hosts"] == cluster.names]
    assert max(of_all, key=lambda m: m["bytes"])["value"] * 8000 == pytest.approx(400, rel=0.15)
    assert cluster.leftovers() == {}
