"""How benchmarks/quality turns saved runs into its table."""

from benchmarks.quality import report, runs
from benchmarks.quality.runs import Run


def test_time_to_accuracy_joins_the_seeds_mean_to_the_fastest_timed_run(tmp_path):
    file = tmp_path / "results.jsonl"
    for method, seeds, timings in (
        ("quarter", [(80, 90.4), (80, 91), (80, 91.3)], [[0.5] * 4]),
        # One seed is at the goal early, but their mean is only near it.
        ("powersgd-4-2", [(92, 93), (89, 94), (89, 95)], [[9] * 4, [5, 5, 1, 3]]),
        ("float16", [(90, 91), (91, 92), (92, 92)], [[3] * 4]),
        ("float32", [(80, 92), (80, 91), (80, 93)], [[4] * 4]),
        ("powersgd-1-2", [(99, 99)], []),
    ):
        for seed, (early, final) in enumerate(seeds):
            accuracy = {10: early, 120: final}
            runs.save(file, Run(model="bert", method=method, seed=seed, accuracy=accuracy))
        for seconds in timings:
            runs.save(file, Run(model="bert", method=method, timed_steps=4, seconds=seconds))

    saved = runs.load(file)
    header, _, *rows = (line[2:-2].split(" | ") for line in report.table(saved, "bert").split("\n"))
    assert header[5:7] == ["To 91.00%", "To 90.00%"]
    assert [[row[0], *row[2:4], *row[5:7]] for row in rows] == [
        ["Gloo, float32", "92.00", "", "480 s", "480 s"],
        ["Gloo, fp16 hook", "91.67", "within", "30 s", "30 s"],
        ["Gloo, PowerSGD of rank 4 after 2 steps", "94.00", "above", "246 s", "26 s"],
        ["netsum, quarter", "90.90", "**below**", "never", "60 s"],
    ]
    assert report.table(saved, "convnet") == "This has not been measured."
