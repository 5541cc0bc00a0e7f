import pytest

from leafwise.simulation.errors import SimulationError
from leafwise.simulation.traces import read_trace
from leafwise.simulation.workload import Job

NEW_YEAR = 1_767_225_600

SACCT = """\
JobID|JobName|Submit|Elapsed|AllocTRES|
7|say "hi|2026-01-01T00:00:00|1-02:03:04|billing=8,cpu=8,gres/gpu:a100=16,gres/gpu=16,node=2|
7.batch|batch|2026-01-01T00:00:09|1-02:03:04|cpu=4,gres/gpu=8,node=1|
8|typed|2026-01-01T00:01:00|05:00|gres/gpu:a100=2,gres/gpumem=9|
9|cpu-only|2026-01-01T00:02:00|00:05:00|cpu=1,node=1|
10|cancelled|2026-01-01T00:03:00|00:00:00||
"""


def read(tmp_path, text):
    (tmp_path / "trace.csv").write_text(text)
    return read_trace(tmp_path / "trace.csv")


@pytest.mark.parametrize(
    ("text", "jobs", "skipped"),
    [
        ("submit,duration,gpus,preemptible,collective\n0,60,16,yes,AllToAll\n5,1.5,1,,\n",
         [Job(0, 60, 16, True, True), Job(5, 1.5, 1)], 0),
        ("timestamp,duration,num_gpus,gpu_time,cluster\n2026-01-01 00:00:00,66.0,4,264.0,abc\n",
         [Job(NEW_YEAR, 66, 4, team="abc")], 0),
        (SACCT, [Job(NEW_YEAR, 93_784, 16), Job(NEW_YEAR + 60, 300, 2)], 2),
        ('Our jobs\r\n\r\n"GPUs"; Submit ;Duration\r\n8;2026-01-01T01:00:00+01:00;60\r\n;;\r\n',
         [Job(NEW_YEAR, 60, 8)], 0),
    ],
    ids=["own", "philly", "sacct", "from a spreadsheet"],
)  # fmt: skip
def test_formats(tmp_path, text, jobs, skipped):
    assert read(tmp_path, text) == (jobs, skipped)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("0,60,8\n0,-1,8", "line 3: duration is '-1'"),
        ("0,nan,8", "line 2: duration is 'nan'"),
        ("01/02/2026,60,8", "line 2: submit is '01/02/2026'"),
        ("0,60,0.5", "line 2: gpus is '0.5'"),
        ("0,60,", "line 2: gpus is ''"),
        ("0,60", "line 2: 2 fields"),
        ("0,1,500,8", "line 2: 4 fields"),
        ("0,60,0", "no job that ran on a GPU"),
    ],
)
def test_a_bad_row_is_named(tmp_path, rows, message):
    with pytest.raises(SimulationError, match=message):
        read(tmp_path, f"submit,duration,gpus\n{rows}\n")


def test_an_unknown_header_says_what_is_needed(tmp_path):
    with pytest.raises(SimulationError, match="sacct -aXP"):
        read(tmp_path, "JobID JobName State\n1 x COMPLETED\n")


PUBLIC_NAMES = {
    "Helios and Acme": (
        "job_id,gpu_num,submit_time,start_time,end_time,duration\nj,16,5,7,99,60",
        Job(5, 60, 16),
    ),
    "Tiresias": ("job_id,num_gpu,submit_time,iterations,duration\n1,16,5,9,60", Job(5, 60, 16)),
    "Alibaba 2023": ("num_gpu,creation_time,deletion_time,scheduled_time\n16,5,67,7\n1,6,9,", Job(5, 60, 16)),
    "Alibaba's spot jobs": ("gpu_request,worker_num,submit_time,duration\n8.0,2,5,60", Job(5, 60, 16)),
    "shares of a GPU": ("gpu_request,worker_num,submit_time,duration\n0.5,3,5,60", Job(5, 60, 2)),
    "a spreadsheet": ("Submit Time,Run-Time (s),GPU count\n5,60,16", Job(5, 60, 16)),
    "an ID with a dot": ("JobID,submit,duration,gpus\nrun.1,5,60,16", Job(5, 60, 16)),
    "a step of a job": ("JobID,submit,duration,gpus\n7,5,60,16\n7.batch,5,60,16", Job(5, 60, 16)),
    "sacct with no Elapsed": (
        "Submit|Start|End|ReqTRES\n2026-01-01T00:00:00|2026-01-01T00:09:00|2026-01-01T00:10:00|gres/gpu=16\n"
        "2026-01-01T00:00:00|None|Unknown|gres/gpu=1",
        Job(NEW_YEAR, 60, 16),
    ),
}


@pytest.mark.parametrize(("text", "job"), PUBLIC_NAMES.values(), ids=PUBLIC_NAMES)
def test_the_usual_names_of_columns(tmp_path, text, job):
    assert read(tmp_path, text).jobs == [job]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "Jobs\nsubmit_time,duration,cards\n0,1,2",
            r"line 2 has no column for gpus \(such as gpus, num_gpus",
        ),
        ("gpus,start_time\n1,2", "no column for submit .* or for duration"),
        ("submit;duration;gpus\n0;7.200;1", "line 2: duration is '7.200', which could be 7200 or 7.2"),
        ("submit,start,end,gpus\n0,9,5,1", "line 2: end is '5', and must be a time after the start"),
    ],
)
def test_a_refusal_names_what_is_missing(tmp_path, text, message):
    with pytest.raises(SimulationError, match=message):
        read(tmp_path, text)


def test_a_spreadsheet_error_is_refused_and_not_taken_for_a_comment(tmp_path):
    path = tmp_path / "jobs.csv"
    path.write_text("submit,duration,gpus\n#N/A,60,8\n5,60,8\n")
    with pytest.raises(SimulationError, match="line 2: submit is '#N/A'"):
        read_trace(path)
