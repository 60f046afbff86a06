"""Workers, shards and faults, with real processes on loopback."""

import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import psutil
import pytest

from tests.cli.running import megabase, start

DEADLINE = 180


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    size = ("--samples", 150, "--variants", 12_000, "--phenotypes", 96, "--chromosomes", 12)
    megabase("simulate", *size, "-o", folder)
    return folder


def command(cohort, analysis="cis", permutations=20_000):
    files = (
        cohort / "genotypes.pgen",
        cohort / "phenotypes.bed.gz",
        "--covariates",
        cohort / "covariates.tsv",
    )
    return "qtl", analysis, *files, "--permutations", permutations, "--no-report", "--device", "cpu"


@pytest.fixture(scope="module")
def expected(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    megabase(*command(cohort), "-o", folder)
    return (folder / "cis.tsv").read_text()


def assert_result(folder, expected):
    assert (folder / "cis.tsv").read_text() == expected
    assert sorted(path.name for path in folder.iterdir()) == ["cis.tsv", "run.json", "skipped.tsv"]


def finished_parts(folder):
    return sorted(folder.glob(".work/*/parts/loci-*"))


def wait_for(condition, process):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def launch():
    """Starts the command; whatever is left of it is ended after the test."""
    started = []

    def launch(*arguments, **options):
        started.append(start(*arguments, start_new_session=True, **options))
        return started[-1]

    yield launch
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


def default_interrupt():  # A shell's background job starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_with_workers_is_one_message(cohort, tmp_path, launch):
    process = launch(*command(cohort), "--workers", 2, "-o", tmp_path, preexec_fn=default_interrupt)
    wait_for(lambda: finished_parts(tmp_path), process)
    os.killpg(process.pid, signal.SIGINT)  # As a terminal does.
    said = process.communicate(timeout=DEADLINE)[0]
    assert process.returncode == 130 and "Traceback" not in said and "Stopped." in said, said


def test_simulate_on_a_full_disk(tmp_path, launch):
    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    size = ("--samples", 2000, "--variants", 1000, "--phenotypes", 2)
    process = launch("simulate", *size, "--quiet", "-o", tmp_path, preexec_fn=small_disk)
    said = process.communicate(timeout=DEADLINE)[0]
    assert process.returncode == 2 and "is full" in said and said.count("\n") == 1, said


@pytest.mark.parametrize(
    ("kill", "status"), [(signal.SIGKILL, -9), (signal.SIGTERM, 143), (signal.SIGINT, 130)]
)
def test_a_killed_run_resumes(cohort, expected, tmp_path, launch, kill, status):
    process = launch(*command(cohort), "--threads", 2, "-o", tmp_path, preexec_fn=default_interrupt)
    wait_for(lambda: finished_parts(tmp_path), process)
    process.send_signal(signal.SIGSTOP)
    assert "in use by another run" in megabase(*command(cohort), "-o", tmp_path, status=2)
    process.send_signal(kill)
    process.send_signal(signal.SIGCONT)
    assert process.wait(DEADLINE) == status and "Traceback" not in process.stdout.read()
    assert not (tmp_path / "cis.tsv").exists()
    assert f"Resuming: {len(finished_parts(tmp_path))} of 12" in megabase(
        *command(cohort), "-o", tmp_path
    )
    assert_result(tmp_path, expected)


def test_a_write_that_fails_halfway_leaves_no_table(cohort, expected, tmp_path, launch):
    def small_disk():  # Room for the parts, and not for the table of all of them.
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(expected) - 100, len(expected) - 100))

    process = launch(*command(cohort), "-o", tmp_path, preexec_fn=small_disk)
    assert process.wait(DEADLINE) == 2 and "is full" in process.stdout.read()
    assert not (tmp_path / "cis.tsv").exists()
    megabase(*command(cohort), "-o", tmp_path)
    assert_result(tmp_path, expected)


def test_local_workers_listen_on_loopback_and_survive_a_kill(cohort, expected, tmp_path, launch):
    process = launch(*command(cohort), "--workers", 2, "-o", tmp_path)
    wait_for(lambda: finished_parts(tmp_path), process)
    main = psutil.Process(process.pid)
    listening = {
        member: {c.laddr.ip for c in member.net_connections() if c.status == psutil.CONN_LISTEN}
        for member in (main, *main.children())
    }
    workers = [member for member, addresses in listening.items() if addresses and member != main]
    workers[0].kill()
    assert len(workers) == 2 and set().union(*listening.values()) == {"127.0.0.1"}
    assert len(finished_parts(tmp_path)) < 12
    assert process.wait(DEADLINE) == 0, process.stdout.read()
    assert_result(tmp_path, expected)


def test_a_running_cluster_by_its_scheduler_file(cohort, expected, tmp_path):
    file, local = (
        tmp_path / "scheduler.json",
        ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
    )
    dask = [sys.executable, "-m", "dask"]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": tmp_path}
    with (
        subprocess.Popen(
            [*dask, "scheduler", *local, "--port", "0", "--scheduler-file", file], **silent
        ) as scheduler,
        subprocess.Popen(
            [*dask, "worker", *local, "--no-nanny", "--nthreads", "2", "--scheduler-file", file],
            **silent,
        ) as worker,
    ):
        try:
            wait_for(lambda: file.exists() and file.stat().st_size, scheduler)
            with start(*command(cohort), "--scheduler", file, "-o", tmp_path / "out") as process:
                assert process.wait(DEADLINE) == 0, process.stdout.read()
        finally:
            worker.kill()
            scheduler.kill()
    assert_result(tmp_path / "out", expected)


@pytest.fixture(scope="module")
def shards(cohort, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shards")
    for index in (1, 2, 3):
        megabase(*command(cohort), "--shard", f"{index}/3", "-o", folder / str(index))
    return [folder / str(index) for index in (1, 2, 3)]


def test_shards_merge_to_the_same_table_without_new_work(shards, expected, tmp_path, monkeypatch):
    monkeypatch.delattr("megabase.runtime.run.run_here")
    megabase("merge", *shards[::-1], "--no-report", "-o", tmp_path)
    assert_result(tmp_path, expected)


def test_wrong_sets_of_shards_are_named(cohort, shards, tmp_path):
    def refusal(*folders):
        return megabase("merge", *folders, "-o", tmp_path / "out", status=2)

    assert "missing: '2/3'" in refusal(shards[0], shards[2])
    assert "Shard 1/3 is given more than once" in refusal(*shards, shards[0])
    assert "not the folder of a run with --shard" in refusal(cohort)
    megabase(*command(cohort, permutations=10), "--shard", "3/3", "-o", tmp_path / "other")
    assert "--permutations (10, not 20000)" in refusal(*shards[:2], tmp_path / "other")
    shutil.copytree(shards[2], tmp_path / "copy", ignore=shutil.ignore_patterns(".*"))
    assert "Shard 3/3" in refusal(*shards[:2], tmp_path / "copy")
    assert "holds shard 1/3" in megabase(
        *command(cohort), "--shard", "2/3", "-o", shards[0], status=2
    )


def test_an_input_changed_before_the_merge(cohort, tmp_path):
    copy = shutil.copytree(cohort, tmp_path / "cohort")
    megabase(*command(copy, permutations=10), "--shard", "1/1", "-o", tmp_path / "shard")
    with (copy / "covariates.tsv").open("a") as file:
        file.write("\n")
    assert "input 'covariates'" in megabase(
        "merge", tmp_path / "shard", "-o", tmp_path / "out", status=2
    )


def test_trans_in_more_shards_than_units(cohort, tmp_path):
    trans = (*command(cohort, "trans", 200), "--pval-threshold", 1e-4)
    megabase(*trans, "-o", tmp_path / "whole")
    for index in range(1, 14):
        megabase(*trans, "--shard", f"{index}/13", "-o", tmp_path / f"shard{index}")
    megabase("merge", *tmp_path.glob("shard*"), "--no-report", "-o", tmp_path / "merged")
    whole, merged = tmp_path / "whole", tmp_path / "merged"
    assert (merged / "genes.tsv").read_text() == (whole / "genes.tsv").read_text()
    pd.testing.assert_frame_equal(
        pd.read_parquet(merged / "pairs"), pd.read_parquet(whole / "pairs")
    )


def test_the_manuals_job_array(cohort, tmp_path):
    manual = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text(encoding="utf-8")
    task, merge = re.findall(r"```sh\n(#!/bin/bash\n.*?)```", manual, re.DOTALL)
    shutil.copytree(cohort, tmp_path / "cohort")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    environment |= {"SLURM_ARRAY_TASK_COUNT": "2", "SLURM_CPUS_PER_TASK": "1"}
    for script, index in ((task, "1"), (task, "2"), (merge, "")):
        subprocess.run(
            ["bash", "-c", script],
            cwd=tmp_path,
            env=environment | {"SLURM_ARRAY_TASK_ID": index},
            check=True,
        )
    assert len(pd.read_csv(tmp_path / "cis" / "cis.tsv", sep="\t")) == 96
