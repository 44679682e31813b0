"""From a recipe to a saved model."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import transformers
from datasets import Dataset
from transformers import PrinterCallback, ProgressCallback
from trl import GRPOConfig, ModelConfig, get_peft_config, get_quantization_config

from rewardsmith.checks.findings import Findings
from rewardsmith.data.fingerprints import fingerprint
from rewardsmith.data.problems import Problem
from rewardsmith.data.splits import Splits
from rewardsmith.errors import InputError
from rewardsmith.evaluation.figures import describe
from rewardsmith.recipe.document import dump_document
from rewardsmith.recipe.load import Recipe
from rewardsmith.report.page import leave_report
from rewardsmith.rewards.decoding import Decoder
from rewardsmith.runs.base_model import identify_base
from rewardsmith.runs.files import write_atomically
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.resume import Start, clear_past, keep_code
from rewardsmith.training.asynchronous import AsyncSignalTrainer
from rewardsmith.training.callbacks import BeforeTraining, ExactResume, Reporter
from rewardsmith.training.config import build_configs
from rewardsmith.training.device import tune_cpu
from rewardsmith.training.grader import Grader
from rewardsmith.training.held_out import measure
from rewardsmith.training.keeping import RunKeeper, saving
from rewardsmith.training.modes import check_engine, check_processes
from rewardsmith.training.preflight import Prepared, prepare, start_in, with_defaults_of_its_run
from rewardsmith.training.ranks import FailedTogether, on_main_process
from rewardsmith.training.saving import SaveByTheClock, SaveOnFailure
from rewardsmith.training.settings import (
    TrlSettings,
    minutes_between_saves,
    read_trl_settings,
    resolved_recipe,
    validation_samples,
)
from rewardsmith.training.stopping import GracefulStop
from rewardsmith.training.trainer import SignalTrainer
from rewardsmith.training.watch import GuardStop, Watch
from rewardsmith.training.weights import CheckWeights, check_weights

log = logging.getLogger(__name__)

_PACKAGES = ("rewardsmith", "trl", "transformers", "torch", "accelerate", "datasets", "peft", "math-verify")


def train(recipe: Recipe) -> str | None:
    """Train, or resume, or find the run finished. The main process gets the held-out figures to print."""
    os.environ.update(recipe.environment)
    recipe = with_defaults_of_its_run(recipe)
    trl = read_trl_settings(recipe)
    args, model = build_configs(recipe, trl)
    _quieten(args)
    check_processes(args)
    prepared = prepare(recipe, trl, findings := Findings())

    folder = RunFolder(Path(args.output_dir))
    try:
        start = on_main_process(lambda: _open_run(folder, recipe, trl, prepared))
        if start.already_finished:
            steps = prepared.plan.steps
            log.info("%s is already finished, at %d steps. A larger max_steps continues it.", folder.path, steps)
        else:
            for fact in findings.facts:
                log.info("%s", fact)
            for warning in findings.warnings:
                log.warning("warning: %s", warning)
            trainer = build_trainer(recipe, trl, args, model, prepared, folder)
            with _noting_a_stop_by_rewards(trainer):
                _fit(trainer, recipe, prepared.splits, start, minutes_between_saves(recipe, trl.complete))
            if args.process_index == 0:
                leave_report(folder)
    finally:
        folder.unlock()
    return describe(folder.read_evaluation()) if args.process_index == 0 else None


def _open_run(folder: RunFolder, recipe: Recipe, trl: TrlSettings, prepared: Prepared) -> Start:
    plan, splits = prepared.plan, prepared.splits
    folder.lock()
    start = start_in(folder, plan)
    if start.already_finished:
        return start
    clear_past(start, folder)
    folder.write_info(
        {"finished": False, "steps": plan.steps, "processes": plan.processes}
        | {"train_prompts": len(splits.train), "held_out_prompts": len(splits.held_out)}
        | {"validation_prompts": len(splits.validation)}
        | {"sources": [fingerprint(each.train, {"prompt", *recipe.signal.columns()}) for each in splits.origins]}
        | {"dropped_prompts": splits.dropped, "left_out_rows": len(prepared.left_out), "data_digest": plan.data_digest}
        | {"base_model": identify_base(plan.settings)}
        | {"versions": {package: version(package) for package in _PACKAGES}}
    )
    folder.write_left_out(prepared.left_out)
    for name, source in prepared.verifiers.items():
        folder.verifier(name).parent.mkdir(exist_ok=True)
        write_atomically(folder.verifier(name), source)
    write_atomically(folder.recipe, dump_document(resolved_recipe(recipe, trl.stored)))
    keep_code(folder, plan, start)
    return start


def build_trainer(
    recipe: Recipe, trl: TrlSettings, args: GRPOConfig, model: ModelConfig, prepared: Prepared, folder: RunFolder
) -> RunKeeper:
    if args.device.type == "cpu":
        tune_cpu()
    settings, tokenizer, splits = recipe.settings, prepared.tokenizer, prepared.splits
    problems = splits.train + splits.held_out + splits.validation
    grader = Grader(recipe.signal, recipe.reader(), problems, recipe.scaling, settings.savings, args.num_generations)
    common = {"model": model.model_name_or_path, "args": args, "processing_class": tokenizer}
    common |= {"train_dataset": _dataset(splits.train, 0), "peft_config": get_peft_config(model)}
    trainer: RunKeeper
    try:
        if settings.trainer == "async":
            trainer = AsyncSignalTrainer(grader, folder, settings.guards.no_gradient_steps, **common)
        else:
            trainer = SignalTrainer(
                grader,
                folder,
                settings.dynamic_sampling_rounds if settings.dynamic_sampling else 1,
                validation_samples(recipe, trl.complete),
                savings=settings.savings,
                eval_dataset=_dataset(splits.validation, len(splits.train + splits.held_out))
                if splits.validation
                else None,
                quantization_config=get_quantization_config(model),
                **common,
            )
    except (ValueError, TypeError, OSError, ImportError) as error:
        # What only the model can show: missing weights, a LoRA target that it lacks, a kernel that is not installed.
        raise InputError(f"{recipe.path}: TRL cannot set up {model.model_name_or_path}: {error}") from error
    check_engine(trainer.accelerator)
    stop_ids = [*trainer.eos_token_ids, tokenizer.pad_token_id]
    grader.reader = recipe.reader(Decoder(tokenizer, args.chat_template_kwargs or {}, stop_ids))
    return trainer


def _fit(trainer: RunKeeper, recipe: Recipe, splits: Splits, start: Start, save_minutes: float | None) -> None:
    folder, is_main = trainer.folder, trainer.is_world_process_zero()
    evaluation = on_main_process(folder.read_evaluation)

    def evaluate(moment: str, between_batches: Callable[[], None] = lambda: None) -> None:
        if splits.held_out and not (moment == "before" and (moment in evaluation or start.checkpoint)):
            problems = range(len(splits.train), len(splits.train) + len(splits.held_out))
            title = f"Held-out, {moment}"
            evaluation[moment] = measure(trainer, problems, recipe.settings.eval_samples, title, between_batches)
            if is_main:
                folder.write_evaluation(evaluation)

    with ExitStack() as signals:
        stop = GracefulStop(until=signals)
        with ExitStack() as displays:
            trainer.remove_callback(ProgressCallback)
            trainer.remove_callback(PrinterCallback)
            on_failure = SaveOnFailure(trainer)
            for callback in (
                on_failure,
                CheckWeights(),
                ExactResume(),
                *([SaveByTheClock(save_minutes, folder)] if save_minutes else []),
                BeforeTraining(lambda: evaluate("before")),
                Reporter(folder, displays),
                Watch(trainer, recipe),
                stop,
            ):
                trainer.add_callback(callback)
            with on_failure.watching():
                trainer.train(resume_from_checkpoint=start.checkpoint and str(start.checkpoint))
        evaluation.pop("best", None)
        if best := trainer.state.best_model_checkpoint:
            chosen = {"checkpoint": Path(best).name, "is_final": trainer.args.load_best_model_at_end}
            evaluation["best"] = chosen | {
                "metric": trainer.args.metric_for_best_model,
                "value": trainer.state.best_metric,
            }
        # Trainer turns the cache off in the config, which would make the saved model slow to generate with.
        trainer.model.config.use_cache = True
        check_weights(trainer.model, trainer.state.global_step)
        with saving("the final model", folder.path):
            trainer.save_model()
        evaluate("after", stop.between_evaluation_batches if trainer.args.save_strategy != "no" else lambda: None)
    if is_main:
        folder.write_evaluation(evaluation)
        folder.update_info(finished=True)
    trainer.grader.tally.report()
    trainer.end()
    if trainer.args.world_size > 1:
        # gloo's threads take the GIL to free their last tensors, which aborts a process that is already exiting.
        time.sleep(0.5)


@contextmanager
def _noting_a_stop_by_rewards(trainer: RunKeeper) -> Iterator[None]:
    """The cure for a failure in grading, or for a guard's stop, is often an edit. The next launch then accepts one."""
    try:
        yield
    except (FailedTogether, GuardStop) as error:
        if trainer.is_world_process_zero():
            trainer.folder.update_info(stopped_by_rewards=True)
        trainer.accelerator.wait_for_everyone()  # The first rank to exit gets the others killed.
        if isinstance(error, FailedTogether):
            raise error.cause from None
        raise


def _dataset(problems: Sequence[Problem], first_index: int) -> Dataset:
    columns = {"prompt": [problem.prompt for problem in problems]}
    indices = list(range(first_index, first_index + len(problems)))
    return Dataset.from_dict({**columns, "problem": indices}, on_mixed_types="use_json")


def _quieten(args: GRPOConfig) -> None:
    transformers.logging.disable_progress_bar()
    if args.process_index > 0:
        logging.getLogger("rewardsmith").setLevel(logging.ERROR)
    if args.process_index > 0 and args.local_process_index == 0:
        logging.getLogger("rewardsmith.sandbox").setLevel(logging.INFO)  # Each node picks its own.
    # TRL prints a whole row for each batch with an ungraded completion. We give the reason, once.
    logging.getLogger("trl.trainer.grpo_trainer").addFilter(
        lambda record: "All reward functions returned" not in record.getMessage()
    )
