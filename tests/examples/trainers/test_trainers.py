"""Each trainer has the losses that it has on Gloo, and netsum carries its gradients."""

import ast
import json
import re
import runpy
from pathlib import Path

import pytest
from docs.pages import example, prose
from examples.parallel.jobs import CHUNK_BYTES, python
from support.paths import ROOT
from support.ranks import fabric

pytest.importorskip("torch")
pytestmark = pytest.mark.timeout(600)

EXAMPLES = ROOT / "examples" / "trainers"
PAGE = "docs/frameworks.md"
THROUGH_NETSUM = ["-m", "netsum.torch"]
# Each script, its arguments, and the collective that sums its gradients.
TRAINERS = {
    "trainer": ("with_trainer.py", [], "all_reduce"),
    "accelerate": ("with_accelerate.py", [], "all_reduce"),
    "lightning": ("with_lightning.py", [], "all_reduce"),
    "fabric": ("with_fabric.py", [], "all_reduce"),
    "zero-1": ("with_deepspeed.py", ["--stage=1"], "all_reduce"),
    "zero-2": ("with_deepspeed.py", ["--stage=2"], "all_reduce"),
    "zero-3": ("with_deepspeed.py", ["--stage=3"], "reduce_scatter"),
}
HUGGING_FACE = ("trainer", "accelerate")
CARRIERS = ("shared memory", "switch")
TRAINER_WITH_ZERO = """
import functools, with_trainer
config = {
    "train_micro_batch_size_per_gpu": "auto",
    "gradient_clipping": 0,
    "zero_allow_untested_optimizer": True,
    "zero_optimization": {
        "stage": 3, "reduce_bucket_size": 10**5, "stage3_param_persistence_threshold": 0
    },
}
with_trainer.TrainingArguments = functools.partial(with_trainer.TrainingArguments, deepspeed=config)
with_trainer.main()
"""


def job(*arguments, ranks=2, teardown=False, **variables):
    words = list(map(str, arguments))
    return {"arguments": words, "variables": variables, "ranks": ranks, "teardown": teardown}


def script(name):
    file, arguments, _ = TRAINERS[name]
    return [EXAMPLES / file, *arguments]


def jobs_of(name, controller):
    if name in HUGGING_FACE:
        ours, gloo = [*THROUGH_NETSUM, *script(name)], job(*script(name), ACCELERATE_USE_CPU="true")
    else:
        ours, gloo = script(name), job(*script(name), "--backend=gloo")
    return {
        f"{name}, gloo": gloo,
        f"{name}, shared memory": job(*ours, teardown=True),
        f"{name}, switch": job(*ours, teardown=True, NETSUM_CONTROLLER=controller),
    }


def variants(folder):
    """The other ways in that a user may try."""

    def written(name, text):
        (folder / name).write_text(text)
        return folder / name

    def written_beside_examples(name, text):
        return written(name, f"import sys; sys.path.insert(0, {str(EXAMPLES)!r})\n{text}")

    def from_manual(name, containing, then):
        return written_beside_examples(name, example(PAGE, containing) + then)

    own_group = from_manual(
        "own_group.py", "Accelerator(", "import with_accelerate; with_accelerate.main()"
    )
    own_ranks = from_manual(
        "own_ranks.py",
        "Trainer(",
        "import task, torch, with_lightning\n"
        "loader = torch.utils.data.DataLoader(task.Points(), task.batch_size(2))\n"
        "trainer.fit_loop.max_epochs = task.EPOCHS\n"
        "trainer.fit(with_lightning.Module(), loader, loader)\n",
    )
    state_first = written_beside_examples(
        "state_first.py",
        "import accelerate, with_accelerate; accelerate.PartialState(); with_accelerate.main()",
    )
    zero = written_beside_examples("zero.py", TRAINER_WITH_ZERO)
    ddp_backend = written(
        "ddp_backend.py",
        "import transformers; transformers.TrainingArguments('out', ddp_backend='netsum')",
    )
    handler = written(
        "handler.py",
        "from accelerate import Accelerator, InitProcessGroupKwargs\n"
        "Accelerator(kwargs_handlers=[InitProcessGroupKwargs(backend='netsum')])\n",
    )
    return {
        "own group": job(own_group),
        "PartialState": job(*THROUGH_NETSUM, state_first),
        "trainer with zero": job(*THROUGH_NETSUM, zero),
        "ddp_backend": job(ddp_backend),
        "InitProcessGroupKwargs": job(handler),
        "lightning's popen": job(own_ranks, ranks=0, teardown=True),
        "lightning's fork": job(
            *script("lightning"), "--start-method=fork", ranks=0, teardown=True
        ),
        "unchanged lightning": job(*THROUGH_NETSUM, *script("lightning"), "--backend=gloo"),
        "unchanged deepspeed": job(
            *THROUGH_NETSUM, "--local_rank=0", *script("zero-2"), "--backend=gloo"
        ),
    }


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    file, jobs = folder / "jobs.json", variants(folder)
    with fabric() as controller:
        for name in TRAINERS:
            jobs |= jobs_of(name, controller)
        file.write_text(json.dumps(jobs))
        variables = {"OMP_NUM_THREADS": "1", "GRPC_VERBOSITY": "ERROR", "CUDA_VISIBLE_DEVICES": ""}
        ran = python(folder, Path(__file__).with_name("forked_jobs.py"), file, **variables)
    assert ran.returncode == 0, ran.stderr
    return json.loads(file.read_text())


@pytest.fixture(scope="module")
def task():
    return runpy.run_path(EXAMPLES / "task.py")


def output_of(result):
    assert not any(result["statuses"]), result["output"]
    return result["output"]


def losses_in(output):
    return [float(word) for word in re.search(r"losses: (.*)", output)[1].split()]


def check_job(output, task, carrier="shared memory", collective="all_reduce"):
    """It has the losses of one process, and the carrier took every step's gradients."""
    alone = task["train"]()
    assert alone[-1] < alone[0] - 1  # Only a model that learns shows a wrong gradient in its loss.
    assert losses_in(output) == pytest.approx(alone, abs=2e-5)
    amount, unit, calls = re.search(rf"^{carrier}: (\d+) (\w+) in (.*)", output, re.M).groups()
    model_bytes = sum(weights.nbytes for weights in task["Classifier"]().parameters())
    assert int(amount) * (CHUNK_BYTES if unit == "chunks" else 1) >= len(alone) * model_bytes
    assert ast.literal_eval(calls)[collective] >= len(alone)
    assert "handed to Gloo: {}" in output


@pytest.mark.parametrize("carrier", CARRIERS)
@pytest.mark.parametrize("name", TRAINERS)
def test_a_trainer_has_gloos_losses_on_netsum(results, task, name, carrier):
    output, gloo = (output_of(results[f"{name}, {each}"]) for each in (carrier, "gloo"))
    assert "shared memory: 0 bytes in {}\nswitch: 0 chunks in {}" in gloo
    assert losses_in(output) == pytest.approx(losses_in(gloo), abs=2e-5)
    check_job(output, task, carrier, TRAINERS[name][2])


@pytest.mark.parametrize("name", ["lightning's popen", "lightning's fork"])
def test_lightning_starts_its_own_ranks(results, task, name):
    check_job(output_of(results[name]), task)


def test_trainer_keeps_its_deepspeed_argument(results, task):
    check_job(output_of(results["trainer with zero"]), task, collective="reduce_scatter")


@pytest.mark.parametrize(
    "name", ["own group", "PartialState", "unchanged lightning", "unchanged deepspeed"]
)
def test_a_trainer_takes_the_group_that_it_finds(results, task, name):
    check_job(output_of(results[name]), task)


@pytest.mark.parametrize("name", ["ddp_backend", "InitProcessGroupKwargs"])
def test_a_setting_that_would_train_separate_models_is_refused(results, name):
    assert results[name]["statuses"] == [1, 1]
    assert "ValueError: Accelerate has found no GPU" in results[name]["output"]
    assert "-m netsum.torch" in results[name]["output"]


def test_no_example_is_left_out():
    scripts = {file for file, _, _ in TRAINERS.values()}
    assert {path.name for path in EXAMPLES.glob("*.py")} == {*scripts, "task.py"}
    assert all(f"examples/trainers/{file}" in prose(PAGE) for file in scripts)


@pytest.mark.parametrize(
    ("row", "package"),
    [
        ("Hugging Face Trainer", "transformers"),
        ("Accelerate", "accelerate"),
        ("Lightning Trainer", "lightning"),
        ("Lightning Fabric", "lightning"),
        ("DeepSpeed", "deepspeed"),
    ],
)
def test_the_manual_names_the_newest_locked_version(row, package):
    locked = re.findall(rf"^{package}==(\S+)", (ROOT / "requirements.lock").read_text(), re.M)
    (line,) = re.findall(rf"^\| {row}.*", prose(PAGE), re.M)
    assert locked[-1] in line.split()
