"""`method: sft`."""

import json

import pytest
import tiny_model
import tool_model
from datasets import Dataset
from run_folders import logged_steps, read_lines, weight_distance
from transformers import AutoTokenizer
from trl import SFTConfig, SFTTrainer

from rewardsmith.episodes import ToolCall, Turn
from rewardsmith.generation.examples import ExampleWriter
from rewardsmith.generation.tokenizer import ChatTokenizer
from rewardsmith.recipe.load import load_recipe
from rewardsmith.training.trl_config.keys import read_trl_settings

SUMS = [(f"What is {a} + {b} ?", a + b) for a in range(5) for b in range(5)]


def chat(question, answer):
    return [{"role": "user", "content": question}, {"role": "assistant", "content": f"<think> = </think> {answer}"}]


@pytest.fixture
def sft(cli, write, model, tmp_path):
    def sft(rows=None, command="train", name="run", **keys):
        write("rows.jsonl", rows or [{"messages": chat(*pair), "answer": pair[1]} for pair in SUMS])
        recipe = {
            "method": "sft",
            "model_name_or_path": str(model),
            "dataset_name": "rows.jsonl",
            "dataset_test_size": 5,
        }
        recipe |= {"per_device_train_batch_size": 4, "learning_rate": 0.01, "bf16": False, "max_completion_length": 8}
        recipe |= {"num_train_epochs": 2, "save_steps": 3, "output_dir": str(tmp_path / name)}
        return cli(command, "--config", write("sft.yaml", recipe | keys))

    return sft


def test_the_losses_and_the_weights_equal_stock_sfttrainers(sft, model, tmp_path):
    assert sft(dataset_test_size=0, gradient_accumulation_steps=2)[0] == 0
    rows = [dict(zip(("prompt", "completion"), ([message] for message in chat(*pair)), strict=True)) for pair in SUMS]
    keys = {"per_device_train_batch_size": 4, "gradient_accumulation_steps": 2, "learning_rate": 0.01, "bf16": False}
    args = SFTConfig(
        tmp_path / "stock", num_train_epochs=2, lr_scheduler_type="constant", logging_steps=1, use_cpu=True, **keys
    )
    stock = SFTTrainer(str(model), args, train_dataset=Dataset.from_list(rows))
    stock.train()
    stock.save_model()
    losses = [line["loss"] for line in stock.state.log_history if "loss" in line]
    assert [line["loss"] for line in read_lines(tmp_path / "run/metrics.jsonl")] == pytest.approx(losses, abs=1e-6)
    assert weight_distance(tmp_path / "run", tmp_path / "stock") < 1e-6


def test_with_rewards_it_measures_accuracy_and_validates(sft, tmp_path):
    keys = {
        "eval_strategy": "epoch",
        "dataset_validation_size": 4,
        "num_train_epochs": 6,
        "use_peft": True,
        "beta": 0.1,
    }
    status, out, err = sft(rewards={"accuracy": 1, "tag_count": 1}, **keys)
    assert (status, "Held-out accuracy on 5 prompts" in out, "SFT does not use: beta" in err) == (0, True, True), err
    assert "eval_accuracy" in read_lines(tmp_path / "run/eval_metrics.jsonl")[0]
    assert '"title": "Loss"' in (tmp_path / "run/report.html").read_text()


def test_without_rewards_it_measures_the_loss(sft, tmp_path):
    status, out, err = sft(eval_strategy="epoch", save_strategy="epoch", load_best_model_at_end=True)
    assert (status, "Held-out loss on 5 prompts" in out, "with eval_loss" in out) == (0, True, True), err
    evaluation = json.loads((tmp_path / "run/eval.json").read_text())
    assert evaluation["after"]["figures"]["loss"]["mean"] < evaluation["before"]["figures"]["loss"]["mean"] - 0.5


@pytest.mark.parametrize("keys", [{}, {"packing": True, "max_length": 32}])
def test_a_run_resumes_to_the_same_weights_but_not_on_other_answers(sft, tmp_path, keys):
    assert sft(name="whole", max_steps=8, **keys)[0] == sft(max_steps=3, **keys)[0] == 0
    status, _, err = sft([{"messages": chat(question, 0)} for question, _ in SUMS], max_steps=8, **keys)
    assert (status, "the contents of the data" in err) == (1, True), err
    assert sft(max_steps=8, **keys)[0] == 0
    assert (weight_distance(tmp_path / "whole", tmp_path / "run"), logged_steps(tmp_path / "run")) == (
        0,
        list(range(1, 9)),
    )


@pytest.mark.parametrize(
    "row_of",
    [
        lambda question, answer: {"prompt": question, "completion": chat(question, answer)[1]["content"]},
        lambda question, answer: {"prompt": chat(question, answer)[:1], "completion": chat(question, answer)[1:]},
        lambda question, answer: {"prompt": question, "messages": json.dumps(chat(question, answer))},
    ],
)
def test_each_form_of_row_trains_the_same(sft, tmp_path, row_of):
    keys = {"dataset_test_size": 0, "max_steps": 2, "system_prompt": "be brief"}
    assert sft(name="messages", **keys)[0] == sft([row_of(*pair) for pair in SUMS], **keys)[0] == 0
    assert weight_distance(tmp_path / "messages", tmp_path / "run") == 0


def test_a_row_that_is_too_long_is_left_out_unless_the_recipe_cuts_it(sft, tmp_path):
    rows = [
        {"messages": chat(question, "1 " * (2000 if number == 3 else 1))} for number, (question, _) in enumerate(SUMS)
    ]
    keys = {"dataset_test_size": 0, "max_steps": 1}
    assert "at most 2,013" in sft(rows, "check", **keys)[1]
    _, _, err = sft(rows, max_length=20, **keys)
    assert ("line 4: it is longer than max_length" in err, len(read_lines(tmp_path / "run/left_out.jsonl"))) == (
        True,
        1,
    )
    assert "at most 20 " in sft(rows, "check", "other", max_length=20, truncation_mode="keep_start", **keys)[1]


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"rows": [{"prompt": question} for question, _ in SUMS]}, "it has no answer of the assistant's"),
        ({"chat_template": tiny_model.TEMPLATE + "<think> </think>"}, "the chat template closes <think> itself"),
        ({"packing": True}, "packing fills rows of max_length tokens"),
        ({"assistant_only_loss": False}, "only the assistant's tokens carry loss"),
        ({"eos_token": "<stop>"}, "the model has no token '<stop>'"),
        ({"loss_type": "dapo"}, "unknown value 'dapo'"),
        ({"max_lenght": 5}, "Did you mean 'max_length'?"),
        ({"method": "grpo", "rewards": {"accuracy": 1}, "packing": True}, "packing is an option of method: sft"),
        ({"command": "audit"}, "no rewards are named"),
    ],
)
def test_mistakes_are_refused(sft, keys, cause):
    status, _, err = sft(**{"command": "check"} | keys)
    assert (status, cause in err) == (1, True), err


def test_a_recipe_in_open_r1s_keys_loads(write):
    keys = {"model_name_or_path": "a/b", "dataset_name": "c/d", "output_dir": "run", "torch_dtype": "bfloat16"}
    keys |= {"max_seq_length": 4096, "dataset_num_proc": 8, "use_liger": True, "warmup_ratio": 0.03, "max_steps": -1}
    recipe = load_recipe(write("r.yaml", keys | {"overwrite_output_dir": True, "eval_strategy": "no"}), to_train=True)
    keys = read_trl_settings(recipe).complete
    assert (recipe.settings.method, keys["max_length"], keys["lr_scheduler_type"], keys["learning_rate"]) == (
        "sft",
        4096,
        "linear",
        2e-5,
    )


def trained_text(tokenizer, *turns, tools=()):
    """Return the whole text, and each stretch of it that carries loss."""
    writer = ExampleWriter(ChatTokenizer(tokenizer, {}))
    ids, labels = writer.example([{"role": "user", "content": "Q1"}], turns, [True] * len(turns), tools)
    gap = tokenizer.encode("|", add_special_tokens=False)[0]
    stretches = (
        tokenizer.decode([gap if label < 0 else label for label in labels]).replace("<|", "<").replace("|>", ">")
    )
    return tokenizer.decode(ids), [stretch for stretch in stretches.split("|") if stretch]


@pytest.mark.parametrize(
    "template", ["chatml", "qwen2_5", "qwen3", "deepseek_r1_distill", "gptoss", "llama3_1", "gemma3", "phi3"]
)
def test_every_turn_keeps_its_reasoning_and_only_the_assistants_have_loss(template):
    tokenizer = tool_model.build_tokenizer(template)
    tokenizer.add_tokens(["<end_of_turn>", "<｜end▁of▁sentence｜>"], special_tokens=True)
    whole, stretches = trained_text(
        tokenizer, Turn("<think>R1</think>A1"), Turn("Q2", "user"), Turn("<think>R2</think>A2")
    )
    assert [[word in stretch for word in (f"R{n}", f"A{n}", "Q")] for n, stretch in enumerate(stretches, 1)] == [
        [True, True, False]
    ] * 2
    assert whole.count("<think>") == whole.count("</think>") == (0 if template == "gptoss" else 2), whole
    assert all(stretch.endswith(">") for stretch in stretches), stretches


@pytest.mark.parametrize(
    ("template", "written"), [("chatml", "```python\n1 + 1\n```"), ("qwen3", '<tool_call>\n{"name": "python"')]
)
def test_a_call_is_written_in_the_students_own_form(template, written):
    from rewardsmith.environments.python_tool import PythonTool

    turns = Turn("", calls=[ToolCall("python", {"code": "1 + 1"})]), Turn("two", "tool", tool="python"), Turn("2")
    whole, (call, answer) = trained_text(tool_model.build_tokenizer(template), *turns, tools=[PythonTool.spec])
    assert (written in call, "two" in whole, "two" in call + answer) == (True, True, False)


def test_a_real_tokenizer_gives_the_tokens_of_its_template():
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    whole, stretches = trained_text(tokenizer, Turn("A1"), Turn("Q2", "user"), Turn("A2"))
    messages = [
        {"role": role, "content": text}
        for role, text in zip(["user", "assistant"] * 2, ["Q1", "A1", "Q2", "A2"], strict=True)
    ]
    assert (whole + "\n", stretches) == (
        tokenizer.apply_chat_template(messages, tokenize=False),
        ["A1<im_end>", "A2<im_end>"],
    )


def sharegpt(question, answer):
    return {
        "conversations": [
            {"from": "human", "value": question},
            {"from": "gpt", "value": chat("", answer)[1]["content"]},
        ]
    }


def capitalized(question, answer):
    return {"Prompt": question, "Completion": chat("", answer)[1]["content"]}


@pytest.mark.parametrize("row", [sharegpt, capitalized])
def test_other_layouts_train_as_messages_do(sft, tmp_path, row):
    keys = {"dataset_test_size": 0, "max_steps": 2}
    sft([{"messages": chat(*pair)} for pair in SUMS], name="messages", **keys)
    status, _, err = sft([row(*pair) for pair in SUMS], **keys)
    assert (status, weight_distance(tmp_path / "run", tmp_path / "messages")) == (0, 0), err


@pytest.mark.parametrize(
    ("row", "keys", "cause"),
    [
        ({"messages": [chat("1", 1)[0], {"role": "gpt", "content": "1"}]}, {}, "has the role 'gpt'"),
        ({"messages": [chat("1", 1)[0], chat("1", 1)[1] | {"weight": 0}]}, {}, "has `weight: 0`"),
        ({"messages": chat("1", 1)[:1]}, {}, "after the last message of the user's"),
        ({"prompt": "1", "output": "1"}, {}, "dataset_columns: {completion: output}"),
        ({"text": "1 is 1"}, {}, "split it into `prompt` and `completion`"),
        ({"instruction": "Add.", "input": "1", "completion": "1"}, {"dataset_prompt_column": "instruction"}, "`input`"),
    ],
)
def test_a_row_with_nothing_to_learn_is_told_its_own_cause(sft, row, keys, cause):
    status, out, err = sft([row] * 8, command="check", dataset_test_size=0, **keys)
    assert (status, cause in " ".join((out + err).split())) == (1, True), out + err
