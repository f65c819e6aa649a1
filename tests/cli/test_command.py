import pytest

from seqexp.config.composing import compose


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("exp=ptb", "+exp=ptb"),
        ("+exp=mine", "exp/mine"),
        ("cell=grru", "cell/grru"),
        ("model.hiden=3", "model.hiden"),
        ("sed=3", "sed"),
        ("model.hidden=(", "model.hidden"),
        ("model.hidden=${nothing}", "nothing"),
        ("-m --cfg job", "--cfg"),
        ("--config-dir=absent", "absent"),
        ("--config-name=absent", "absent"),
        ("hydra.run.dir=mlflow.db/out", "mlflow.db/out"),
        ("+model.url=postgresql://me:hunter2@host/db?a=(", "model.url"),
        ("tracking.url=postgresql://me:hunter2@host/db", "tracking.url"),
        ("+model.url=postgresql://me:hunter2@host/db", "model.url"),
        ("--tracking.uri=postgresql://me:hunter2@host/db", "--tracking.uri"),
    ],
)
def test_a_mistake_on_the_command_line_is_named_with_status_2_and_no_password(workspace, arguments, named):
    refusal = workspace.refusal("train", *arguments.split())
    assert named in refusal and "hunter2" not in refusal and not workspace.runs()


@pytest.mark.parametrize(
    "arguments",
    ["--cfg job seed=7 cell=lstm", "seed=7 -c job cell=lstm", "seed=7 --info config cell=lstm", "--info seed=7"],
)
def test_flags_may_stand_anywhere_among_the_overrides(workspace, arguments, caplog):
    caplog.set_level("DEBUG")
    assert "seed: 7" in workspace.command("train", *arguments.split()).out + caplog.text


def test_cfg_job_shows_the_recipe_that_a_target_implies(workspace):
    def shown(*keys):
        return workspace.command("train", "data=table", "data.target=y", *keys, "--cfg", "job").out

    assert shown() == shown("task=forecast") != shown("task=next_step")


EXPERIMENT = "# @package _global_\n# 20 °C\nseed: 3\n"


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (f"---\n{EXPERIMENT}".encode(), "odd.yaml"),
        (EXPERIMENT.encode("utf-8-sig"), "odd.yaml"),
        (EXPERIMENT.encode("utf-16"), "UTF-8"),
        (EXPERIMENT.encode("cp1252"), "UTF-8"),
    ],
)
def test_an_experiment_file_that_hydra_would_misread_is_refused(workspace, content, named):
    workspace.write("mine/exp/odd.yaml", content)
    workspace.write("mine/exp/good.yaml", EXPERIMENT.replace("\n", "\r\n").replace("seed", "---\r\nseed"))
    assert named in workspace.refusal("train", "--config-dir=mine", "+exp=odd")
    assert compose("train", ["+exp=good"], str(workspace.folder / "mine")).values["seed"] == 3
