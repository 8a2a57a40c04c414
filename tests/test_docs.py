import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml
from processes import rows
from settings_table import settings_table

from clusternet_ray.cli import app
from clusternet_ray.study.spaces import load_space, shipped_spaces

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["bash", "-euc", "".join(blocks("tutorial.md", "bash"))], cwd=tmp_path, env=env, check=True)
    predicted, explained = rows(tmp_path / "predictions.csv"), rows(tmp_path / "explained" / "explanations.csv")
    assert [row["predicted"] for row in predicted] == [row["predicted"] for row in explained]
    assert len(predicted) == 6 and (tmp_path / "study" / "figures" / "finding-01.svg").exists()


@pytest.mark.slow
def test_the_python_examples_run_beside_a_ray_session_and_leave_it_running(tmp_path):
    examples = "".join(blocks("python.md", "python"))
    before = (
        "import clusternet_ray as cn, contextlib; from clusternet_ray.study.compute.runtime import ray_session\n"
        "stack = contextlib.ExitStack(); stack.enter_context(ray_session(cn.Resources()))\n"
    )
    after = "import ray; assert ray.is_initialized(); stack.close()\n"
    output = subprocess.check_output([sys.executable, "-c", before + examples + after], cwd=tmp_path, text=True)
    assert "Data(x=[12, 8]" in output


def test_the_spaces_page_is_current():
    page = (ROOT / "docs" / "spaces.md").read_text()
    assert settings_table() in page
    assert all(f"`{name}`" in page for name in shipped_spaces())
    grid, adaptive = (load_space(yaml.safe_load(block)) for block in blocks("spaces.md", "yaml"))
    assert (grid.size(), adaptive.is_adaptive) == (4, True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_take_their_options(page):
    text, commands = page.read_text(), typer.main.get_command(app).commands
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        linked = page.parent / (target or page.name)
        assert linked.exists()
        assert not anchor or f"# {anchor.replace('-', ' ')}\n" in linked.read_text().lower()
    for command, rest in re.findall(r"(?:^|`|-- )clusternet (\w+) ([^`\n]*--[^`\n]*)", text, re.MULTILINE):
        known = {option for parameter in commands[command].params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", rest)) <= known
