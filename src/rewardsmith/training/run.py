"""From a recipe to a saved model: check it, open its run folder, build the trainer, and train.

What happens within a step is in grpo.py.
"""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

import transformers
from transformers import PrinterCallback, ProgressCallback
from trl import GRPOConfig, ModelConfig, get_peft_config, get_quantization_config

from rewardsmith.data.fingerprints import fingerprint
from rewardsmith.errors import InputError
from rewardsmith.generation.adapters import MERGED_BASE
from rewardsmith.preflight.findings import Findings
from rewardsmith.preparation.verifiers import synthesized_verifiers
from rewardsmith.recipe.document import dump_document
from rewardsmith.recipe.load import Recipe
from rewardsmith.report.page import leave_report
from rewardsmith.runs.base_model import identify_base
from rewardsmith.runs.checkpoints import engine_of
from rewardsmith.runs.eval_text import describe
from rewardsmith.runs.files import write_atomically
from rewardsmith.runs.folder import RunFolder
from rewardsmith.runs.resume import Start, clear_past, holds_training, keep_code
from rewardsmith.training import grpo, sft
from rewardsmith.training.asynchronous import AsyncTrainer
from rewardsmith.training.callbacks import BeforeTraining, ExactResume, ForkedSettings, Reporter, RolloutLogger
from rewardsmith.training.checks import Prepared, prepare, start_in, with_defaults_of_its_run
from rewardsmith.training.evaluate import measure_held_out, validate
from rewardsmith.training.export import merge_starting_model
from rewardsmith.training.guard_callback import GuardCallback, GuardStop
from rewardsmith.training.hardware import check_engine, check_processes, engine_asked_for, tune_cpu
from rewardsmith.training.ranks import FailedTogether, on_main_process
from rewardsmith.training.saving import CheckpointSealer, SaveByTheClock, SaveOnFailure, SaveTheBest
from rewardsmith.training.stopping import GracefulStop
from rewardsmith.training.trained_prompts import read_trained, write_trained
from rewardsmith.training.trl_config.build import build_configs
from rewardsmith.training.trl_config.keys import minutes_between_saves, read_trl_settings, resolved_recipe
from rewardsmith.training.trl_overrides import SafeTrainer
from rewardsmith.training.vllm_engine import closing_vllm
from rewardsmith.training.weights import CheckWeights, check_weights, explaining_a_failed_save

log = logging.getLogger(__name__)

_PACKAGES = ("rewardsmith", "trl", "transformers", "torch", "accelerate", "datasets", "peft", "math-verify")


def train(recipe: Recipe) -> str | None:
    """Train, or resume, or find the run finished. The main process gets the held-out figures to print."""
    os.environ.update(recipe.variables)
    recipe = with_defaults_of_its_run(recipe)
    trl = read_trl_settings(recipe)
    args, model_config = build_configs(recipe, trl)
    _quieten(args)
    check_processes(args)
    findings = Findings()
    prepared = prepare(recipe, trl, findings)

    is_main = args.process_index == 0
    folder = RunFolder(Path(args.output_dir))
    try:
        start = on_main_process(lambda: _open_run(folder, prepared, args))
        if start.already_finished:
            steps = prepared.plan.steps
            log.info("%s is already finished, at %d steps. A larger max_steps continues it.", folder.path, steps)
        else:
            _report(findings)
            logger = RolloutLogger(folder, prepared.recipe.signal, is_main)
            trainer = build_trainer(prepared, args, model_config, logger)
            with _noting_a_stop_by_rewards(trainer, folder):
                _Fit(trainer, prepared, folder, logger).run(start)
            if is_main and not model_config.use_peft:
                shutil.rmtree(folder.path / MERGED_BASE, ignore_errors=True)  # Only an adapter still needs it.
            if is_main:
                leave_report(folder)
    finally:
        folder.unlock()
    return describe(folder.read_evaluation()) if is_main else None


def _open_run(folder: RunFolder, prepared: Prepared, args: GRPOConfig) -> Start:
    """Lock the folder, decide where training starts, and write what the run is trained with."""
    recipe, plan, splits = prepared.recipe, prepared.plan, prepared.splits
    folder.lock()
    start = start_in(folder, plan)
    if start.already_finished:
        return start
    _check_engine_of(start, args)
    parent = (folder.read_info() or {}).get("parent") if holds_training(folder) else start.parent
    clear_past(start, folder)
    packages = [*_PACKAGES, "vllm"] if prepared.trl.complete["use_vllm"] else _PACKAGES
    columns_read = {"prompt", *recipe.signal.columns()}
    folder.write_info(
        {
            "finished": False,
            "steps": plan.steps,
            "processes": plan.processes,
            "train_prompts": len(splits.train),
            "held_out_prompts": len(splits.held_out),
            "validation_prompts": len(splits.validation),
            "sources": [fingerprint(source.train, columns_read) for source in splits.origins],
            "dropped_prompts": splits.dropped,
            "left_out_rows": len(prepared.left_out),
            "data_digest": plan.data_digest,
            "reads_data_as_it_is": not recipe.reads_data_as_in_0_1,
            "base_model": identify_base(plan.settings),
            "versions": {package: version(package) for package in packages},
        }
        | ({"parent": parent} if parent else {})
    )
    inherited = read_trained(start.checkpoint or Path(plan.settings["model_name_or_path"]))
    write_trained(folder.path, splits.distinct_train, inherited)
    folder.write_left_out(prepared.left_out, drawn_until=start.step)
    for name, source in synthesized_verifiers(recipe.signal).items():
        folder.verifier(name).parent.mkdir(exist_ok=True)
        write_atomically(folder.verifier(name), source)
    write_atomically(folder.recipe, dump_document(resolved_recipe(recipe, prepared.trl.stored)))
    keep_code(folder, plan, start)
    return start


def _check_engine_of(start: Start, args: GRPOConfig) -> None:
    """Another engine would not find the optimizer's state, and might resume without it."""
    running = "DEEPSPEED" if args.deepspeed else engine_asked_for() or ("FSDP" if args.fsdp else None)
    saved_by = start.checkpoint and engine_of(start.checkpoint)
    if start.checkpoint and saved_by != running:
        raise InputError(
            f"{start.checkpoint} was saved under {saved_by or 'DDP or one process'}, and cannot be read under "
            f"{running or 'DDP or one process'}. Launch it as before, or name it as model_name_or_path in a new run."
        )


def build_trainer(
    prepared: Prepared, args: GRPOConfig, model_config: ModelConfig, logger: RolloutLogger
) -> SafeTrainer:
    """Load the weights."""
    if args.device.type == "cpu":
        tune_cpu()
    recipe = prepared.recipe
    model = on_main_process(lambda: merge_starting_model(prepared.trl.complete))
    options = {
        "model": model,
        "args": args,
        "processing_class": prepared.tokenizer.tokenizer,
        "peft_config": get_peft_config(model_config),
    }
    trainer: SafeTrainer
    try:
        if recipe.settings.trainer == "async":
            trainer = AsyncTrainer(prepared, logger, **options)
        else:
            options["quantization_config"] = get_quantization_config(model_config)
            build = sft.build_trainer if recipe.settings.method == "sft" else partial(grpo.build_trainer, logger=logger)
            trainer = build(prepared, validate=partial(validate, prepared), **options)
    except (ValueError, TypeError, OSError, ImportError) as error:
        # What only the model can show: missing weights, a LoRA target that it lacks, a kernel that is not installed.
        raise InputError(f"{recipe.path}: TRL cannot set up {model}: {error}") from error
    check_engine(trainer.accelerator)
    return trainer


class _Fit:
    """One launch of training, with the held-out measurements before and after it."""

    def __init__(self, trainer: SafeTrainer, prepared: Prepared, folder: RunFolder, logger: RolloutLogger) -> None:
        self.trainer = trainer
        self.prepared = prepared
        self.folder = folder
        self.logger = logger
        self.evaluation = on_main_process(folder.read_evaluation)

    def run(self, start: Start) -> None:
        trainer = self.trainer
        with ExitStack() as signal_handlers, closing_vllm(trainer):
            stop = GracefulStop(until=signal_handlers)
            self._train(start, stop)
            self._note_best_checkpoint()
            self._save_final_model()
            # Without a checkpoint to resume from, a stop now would lose the measurement for good.
            can_resume = trainer.args.save_strategy != "no"
            self._measure("after", stop.between_evaluation_batches if can_resume else None)
        if trainer.is_world_process_zero():
            self.folder.write_evaluation(self.evaluation)
            self.folder.update_info(finished=True)
        self.logger.tally.report()
        trainer.end()
        if trainer.args.world_size > 1:
            # gloo's threads take the GIL to free their last tensors, which aborts a process that is already exiting.
            time.sleep(0.5)

    def _train(self, start: Start, stop: GracefulStop) -> None:
        trainer, recipe = self.trainer, self.prepared.recipe
        trainer.remove_callback(ProgressCallback)
        trainer.remove_callback(PrinterCallback)
        sealer = CheckpointSealer(trainer, self.folder)
        on_failure = SaveOnFailure(trainer, sealer)
        with ExitStack() as displays:
            # The order matters: a checkpoint is sealed before any callback can stop the run on it.
            callbacks = [sealer, on_failure, CheckWeights(), ExactResume(), SaveTheBest()]
            if start.parent and start.parent["changes"]:
                callbacks.insert(0, ForkedSettings())
            minutes = minutes_between_saves(recipe, self.prepared.trl.complete)
            if minutes:
                callbacks.append(SaveByTheClock(minutes, self.folder))
            if "before" not in self.evaluation and (start.parent or not start.checkpoint):
                callbacks.append(BeforeTraining(lambda: self._measure("before")))
            callbacks += [Reporter(self.folder, displays), GuardCallback(trainer, recipe, self.logger), stop]
            for callback in callbacks:
                trainer.add_callback(callback)
            with on_failure.watching():
                trainer.train(resume_from_checkpoint=start.checkpoint and str(start.checkpoint))

    def _measure(self, moment: str, between_batches: Callable[[], None] | None = None) -> None:
        if not self.prepared.splits.held_out:
            return
        file = self.folder.held_out_file(moment)
        self.evaluation[moment] = measure_held_out(self.prepared, self.trainer, moment, between_batches, file)
        if self.trainer.is_world_process_zero():
            self.folder.write_evaluation(self.evaluation)

    def _note_best_checkpoint(self) -> None:
        args, state = self.trainer.args, self.trainer.state
        self.evaluation.pop("best", None)
        if state.best_model_checkpoint:
            self.evaluation["best"] = {
                "checkpoint": Path(state.best_model_checkpoint).name,
                "is_final": args.load_best_model_at_end,
                "metric": args.metric_for_best_model,
                "value": state.best_metric,
                "prompts": len(self.prepared.splits.validation),
                "out_of": len(self.prepared.splits.all_validation),
            }

    def _save_final_model(self) -> None:
        # Trainer turns the cache off in the config, which would make the saved model slow to generate with.
        self.trainer.model.config.use_cache = True
        check_weights(self.trainer.model, self.trainer.state.global_step)
        with explaining_a_failed_save("the final model", self.folder.path):
            self.trainer.save_model()


@contextmanager
def _noting_a_stop_by_rewards(trainer: SafeTrainer, folder: RunFolder) -> Iterator[None]:
    """The fix for a failure in grading, or for a guard's stop, is often an edit. The next launch then accepts one."""
    try:
        yield
    except (FailedTogether, GuardStop) as error:
        was_interrupted = isinstance(error, FailedTogether) and isinstance(error.cause, KeyboardInterrupt)
        if trainer.is_world_process_zero() and not was_interrupted:
            folder.update_info(stopped_by_rewards=True)
        trainer.accelerator.wait_for_everyone()  # The first rank to exit gets the others killed.
        if isinstance(error, FailedTogether):
            raise error.cause from None
        raise


def _report(findings: Findings) -> None:
    for fact in findings.facts:
        log.info("%s", fact)
    for warning in findings.warnings:
        log.warning("warning: %s", warning)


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
