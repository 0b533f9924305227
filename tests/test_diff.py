"""Two runs compared."""

import json

import pytest
from support import span
from training import save, train

import spanloom
from spanloom.analysis.analyze import marked_steps


@pytest.fixture
def saved(write):
    return lambda *fault, **options: write(train(*fault, **options)[0].document())


def changes(tables, name="names"):
    return [
        (row.get("name", row.get("step")), row["change"])
        for row in tables[name].to_pylist()
        if row["change"] != "same"
    ]


@pytest.mark.parametrize("seed", range(4))
def test_noise_is_no_change_whatever_the_number_of_steps(saved, seed):
    before, after = (spanloom.open(saved(seed=seed + 9 * n, steps=6 + 5 * n)) for n in range(2))
    tables = before.diff(after)
    assert changes(tables) == changes(tables, "overall") == []
    assert changes(tables, "steps") == [(step, "added") for step in range(6, 11)]


def test_changes_come_in_the_order_of_time_lost(saved):
    before, after = (
        spanloom.open(saved(seed=1)),
        spanloom.open(saved("tiny_kernels", seed=2, gemm_us=600)),
    )
    tables = before.diff(after)
    assert changes(tables)[:2] == [("gemm", "slower"), ("add", "added")]
    assert tables["names"]["lost_ns"][0].as_py() == pytest.approx(2_000_000, rel=0.1)
    assert changes(tables, "steps") == [(step, "slower") for step in range(6)]
    assert changes(tables, "step_names")[0] == ("gemm", "slower")
    assert changes(after.diff(before))[-1] == ("gemm", "faster")
    assert ("add", "removed") in changes(after.diff(before))


def test_without_steps_the_calls_give_the_noise(load):
    def run(steady, rough):
        return load(
            [span("steady", 1000 * n, steady + n % 2) for n in range(1, 41)]
            + [span("rough", 1000 * n + 200, rough + 150 * (n % 4)) for n in range(1, 41)]
        )

    assert changes(run(100, 100).diff(run(110, 110))) == [("steady", "slower")]


def test_folders_compare_by_the_mean_rank(tmp_path):
    before, after = (spanloom.open(save(tmp_path / str(n), train(ranks=n))) for n in (2, 3))
    assert changes(before.diff(after)) == []


def test_fail_over(run, saved):
    usual, noisy, slower = saved(seed=1), saved(seed=2), saved(seed=3, gemm_us=550)
    for after, limit, status in (
        (noisy, "5%", 0),
        (noisy, "0%", 0),
        (slower, "5 %", 1),
        (slower, "12,5%", 0),
        (slower, "5", 2),
    ):
        assert run("diff", usual, after, "--fail-over", limit).returncode == status
    assert run("diff", slower, usual, "--fail-over", "5%").returncode == 0
    failed = run("diff", usual, slower, "--fail-over", "5%", "--format", "json")
    assert json.loads(failed.stdout)["names"][0]["name"] == "gemm"
    assert "the median step is " in failed.stderr


def test_a_cost_in_some_steps_or_a_cut_off_trace_fails(run, write):
    def saved(lengths):
        return write([span("step", 1 + sum(lengths[:n]), each) for n, each in enumerate(lengths)])

    usual = saved([10_000 + 10 * n for n in range(10)])
    for after, status in (
        (saved([10_000, 10_000, 70_000] * 4), 1),
        (saved([10_000] * 5 + [30_000] + [10_000] * 6), 0),
        (write(usual.read_bytes()[:-30]), 1),
    ):
        assert run("diff", usual, after, "--fail-over", "5%").returncode == status


def test_an_object_s_address_is_no_change(load):
    before, after = (load([span(f"<method of Tensor object at 0x{n}f>", 1, 5)]) for n in (1, 2))
    assert changes(before.diff(after)) == []


@pytest.mark.parametrize("top", [0, 2, 9])
def test_the_screen_has_the_greatest_changes_of_each_sign(run, write, top):
    lengths = {
        "worst": 900,
        "bad": 500,
        "poor": 300,
        "still": 100,
        "fair": 60,
        "good": 30,
        "top": 1,
    }
    before, after = (
        write([span(name, 1000 * n, length or 100) for n, (name, length) in enumerate(pairs)])
        for pairs in (dict.fromkeys(lengths).items(), lengths.items())
    )
    printed = run("diff", before, after, "--top", top).stdout
    expected = ["worst", "bad", "poor"][: top or 3] + ["top", "good", "fair"][: top or 3]
    assert [word for word in printed.split() if word in lengths] == expected
    assert printed.count("(the first 2 of 3)") == 2 * (top == 2)
    whole, brief = (
        spanloom.open(before).diff(spanloom.open(after), brief=b) for b in (False, True)
    )
    assert brief == {"names": whole["names"][:6]} | {n: whole[n] for n in ("overall", "steps")}


def test_two_runs_side_by_side_have_the_first_one_s_steps(saved):
    before, after = spanloom.open(saved()), spanloom.open(saved(seed=1))
    with before.beside(after) as stacked:
        both = marked_steps(stacked._open())
    assert both.drop_columns("span_id") == marked_steps(before._open()).drop_columns("span_id")
