"""Running the commands of a tutorial, in this process."""

import glob
import re
import shlex
from pathlib import Path
from string import Template

from tests.cli.running import megabase

FOLDER = Path(__file__).parents[2] / "docs" / "tutorials"


def run_tutorial(name, *, data=None):
    """Its part on the demo's files or, given the validation `data`, its part on those."""
    simulated, real = (FOLDER / f"{name}.md").read_text(encoding="utf-8").split("## On real data")
    script = "".join(re.findall(r"```sh\n(.*?)```", real if data else simulated, re.DOTALL))
    variables = {"MEGABASE_DATA": data}
    for line in script.replace("\\\n", " ").splitlines():
        first, *rest = shlex.split(Template(line).substitute(variables))
        if first != "megabase":
            variable, value = first.split("=", 1)
            variables[variable] = value
            continue
        words = [path for word in rest for path in sorted(glob.glob(word)) or [word]]  # noqa: PTH207
        # Drawing takes longer than the work on the demo's files, and the demo has drawn these.
        output = megabase(*words, *([] if data else ["--no-report"]))
        assert "could not" not in output, output
