"""A LoRA run as a model to export, and to start from."""

import pytest
import torch
from peft import PeftModel
from transformers import AutoModelForCausalLM, AutoTokenizer

IDS = torch.tensor([[19, 20, 8, 17, 9, 21]])


def logits(model):
    model = AutoModelForCausalLM.from_pretrained(model) if not isinstance(model, torch.nn.Module) else model
    return model(IDS).logits


@pytest.fixture
def adapter(trained):
    return trained("warm", use_peft=True, learning_rate=0.05)


@pytest.mark.parametrize("part", ["", "checkpoint-2"])
def test_an_exported_model_gives_the_adapters_logits(cli, adapter, model, tmp_path, part):
    assert cli("export", adapter / part, "-o", tmp_path / "plain")[0] == 0
    wanted = logits(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(model), adapter / part))
    torch.testing.assert_close(logits(tmp_path / "plain"), wanted, atol=1e-5, rtol=0)
    assert (wanted - logits(model)).abs().max() > 1e-2
    assert (
        list(tmp_path.glob("plain/adapter*")),
        bool(AutoTokenizer.from_pretrained(tmp_path / "plain").chat_template),
    ) == ([], True)


def test_a_whole_model_is_exported_in_the_asked_precision_and_never_over_other_files(cli, trained, tmp_path):
    run = trained()
    assert cli("export", run, "-o", tmp_path / "plain", "--dtype", "bfloat16")[0] == 0
    exported = AutoModelForCausalLM.from_pretrained(tmp_path / "plain")
    assert (exported.dtype, exported.config.use_cache) == (torch.bfloat16, True)
    assert "is not empty" in cli("export", run, "-o", tmp_path / "plain")[2]
    assert "holds no whole model" in cli("export", run / "rollouts", "-o", tmp_path / "other")[2]


def test_an_adapter_whose_base_has_changed_is_not_exported(cli, trained, tmp_path):
    base = trained("base")
    adapter = trained("warm", model_name_or_path=str(base), use_peft=True)
    trained("base", max_steps=6)
    status, _, err = cli("export", adapter, "-o", tmp_path / "plain")
    assert (status, "was trained on other weights" in err) == (1, True), err


@pytest.mark.parametrize("keys", [{"beta": 0.1}, {"use_peft": True}])
def test_a_run_starts_from_an_adapter_and_resumes(cli, adapter, trained, tiny_recipe, tmp_path, keys):
    keys = keys | {"model_name_or_path": str(adapter), "learning_rate": 1e-9}
    assert "0 warnings" in cli("check", "--config", tiny_recipe(**keys, rewards={"accuracy": 1}))[1]
    trained(max_steps=2, **keys)
    run = trained(max_steps=4, **keys)
    assert cli("export", run, "-o", tmp_path / "plain")[0] == 0
    torch.testing.assert_close(logits(tmp_path / "plain"), logits(adapter), atol=1e-5, rtol=0)
    assert (run / "merged_base").exists() == ("use_peft" in keys)
    assert cli("eval", "--config", tmp_path / "recipe.yaml", "--model", run, "--model", adapter)[0] == 0


def test_a_run_that_began_with_an_adapter_can_be_moved_and_exported(adapter, trained, cli, tmp_path):
    moved = trained(model_name_or_path=str(adapter), use_peft=True).rename(tmp_path / "moved")
    status, _, err = cli("export", moved, "-o", tmp_path / "plain")
    assert (status, (tmp_path / "plain/model.safetensors").exists()) == (0, True), err
    status, _, err = cli("eval", "--config", tmp_path / "recipe.yaml", "--model", moved)
    assert status == 0, err


def test_an_adapter_without_a_tokenizer_has_its_bases(adapter, trained):
    for file in (*adapter.glob("tokenizer*"), adapter / "chat_template.jinja"):
        file.unlink()
    assert (trained(model_name_or_path=str(adapter)) / "chat_template.jinja").exists()


def test_a_launched_server_gets_the_merged_model(cli, adapter, tiny_recipe, tmp_path):
    recipe = tiny_recipe(model_name_or_path=str(adapter), use_vllm=True, vllm_mode="server")
    _, out, err = cli("launch", "--config", recipe, "--dry-run", "--nodes", 1, "--gpus-per-node", 2)
    assert f"vllm serve {tmp_path}/run/merged_base" in out, err
