"""megabase simulate: `write_cohort` as a run, with its record and its care for the folder."""

from dataclasses import fields
from typing import Any, cast

from megabase.core.notices import say
from megabase.runtime.options import SHARED_OPTIONS, RunOptions
from megabase.runtime.start import open_run
from megabase.simulate.cohort import COHORT_FILES, write_cohort


def simulate(**arguments: Any) -> None:
    shared = {name: arguments.pop(name) for name in SHARED_OPTIONS if name in arguments}
    defaults = cast(Any, write_cohort).__wrapped__.__kwdefaults__
    parameters = {name: own for name, own in (defaults | arguments).items() if name != "seed"}
    options = cast(RunOptions, shared)
    with open_run(
        "simulate", inputs={}, parameters=parameters, outputs=COHORT_FILES, options=options
    ) as run:
        cohort = write_cohort(run.scratch, seed=run.seed, **parameters)
        for name in COHORT_FILES:
            if (run.scratch / name).exists():
                (run.scratch / name).replace(run.path(name))
        written = (getattr(cohort, field.name) for field in fields(cohort))
        say(f"Wrote {', '.join(path.name for path in written if path)}.")
