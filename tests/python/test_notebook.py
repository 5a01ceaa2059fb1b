"""The tutorial and the Python of the manual run, and a notebook shows what it should.

These need only the wheel, Jupyter's client, pandas and SciPy.
"""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]


def execute(notebook, folder):
    client = NotebookClient(notebook, timeout=300, resources={"metadata": {"path": folder}})
    return client.execute()


def shown(notebook):
    """For each cell, what it printed, its result as text, and whether that has a picture."""
    cells = []
    for cell in notebook.cells:
        outputs = cell.get("outputs", [])
        results = [own.data for own in outputs if own.output_type == "execute_result"]
        text = "".join(own.text for own in outputs if own.output_type == "stream")
        cells.append(
            (text, [(own["text/plain"], "<img" in own.get("text/html", "")) for own in results])
        )
    return cells


def test_the_tutorial_shows_what_it_computes(tmp_path):
    notebook = nbformat.read(ROOT / "docs/tutorials/grains.ipynb", as_version=4)
    stored = shown(notebook)
    assert sum(has_picture for _, results in stored for _, has_picture in results) >= 2
    assert shown(execute(notebook, tmp_path)) == stored

    # The manual's examples go on from the tutorial's files.
    pages = [path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]]
    examples = re.findall(r"```python\n(.*?)```", "".join(pages), re.DOTALL)
    assert len(examples) >= 5
    execute(
        nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, examples))), tmp_path
    )


def test_a_notebook_gets_a_progress_bar_that_vanishes(tmp_path):
    source = (
        "import gabion, time, numpy as np\n"
        "slow = gabion.asvolume(np.zeros((8, 2000)), axes='tx')\n"
        "_ = slow.map_blocks(lambda tile: time.sleep(0.12) or tile, dtype=float).compute(threads=1)"
    )
    contents = []

    class Client(NotebookClient):
        def process_message(self, message, *others):
            contents.append(message["content"].get("data", {}).get("text/html"))
            return super().process_message(message, *others)

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    Client(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    bars = [own for own in contents if own is not None]
    assert bars[0].startswith("<progress") and bars[-1] == ""
