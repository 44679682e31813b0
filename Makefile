PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# Tests that run without a network need their models beforehand.
MODEL_FILES := --include '*.json' --include '*.safetensors' --include '*.model' --include '*.txt'

.PHONY: install quickstart lint test test-cluster test-vllm test-install test-gpu reference bench bench-learning bench-rewards \
	bench-grading bench-ranks bench-prompts bench-commands bench-interfaces \
	bench-episodes bench-tasks bench-pipeline bench-judge bench-answers bench-sandbox bench-synth bench-contests bench-checks bench-report bench-scaling bench-memory

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,e2b,embeddings,reasoning-gym]'
	$(BIN)/python -m compileall -q src  # As pip does for an install that is not editable.
	touch $@

quickstart: install
	$(BIN)/accelerate launch --quiet --num_processes 1 --num_machines 1 --mixed_precision no --dynamo_backend no \
		train_grpo.py --config recipes/quickstart.yaml $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

# Needs SLURM's daemons, iproute2 and shellcheck; .ci/run names the packages.
test-cluster: install
	$(BIN)/python -m pip install --quiet --constraint constraints.txt deepspeed
	shellcheck slurm/train.slurm tests/real_vllm/install tests/real_vllm/on-cpu
	$(BIN)/hf download --quiet google/flan-t5-small $(MODEL_FILES)
	tests/distributed/isolated $(BIN)/pytest tests/distributed $(ARGS)

# vLLM gets an environment of its own, because TRL imports it in every process once it is installed.
.venv-vllm/.installed: pyproject.toml constraints.txt tests/real_vllm/install
	PYTHON=$(PYTHON) tests/real_vllm/install .venv-vllm
	touch $@

test-vllm: .venv-vllm/.installed
	.venv-vllm/bin/hf download --quiet HuggingFaceTB/SmolLM2-135M-Instruct $(MODEL_FILES)
	tests/distributed/isolated tests/real_vllm/on-cpu .venv-vllm/bin/pytest tests/real_vllm --numprocesses 2 --dist loadfile $(ARGS)

# Installs a wheel, and then the committed HEAD by its git URL, each into a new environment.
test-install: install
	$(BIN)/pytest tests/install $(ARGS)

reference: install
	$(BIN)/python scripts/generate_reference.py

test-gpu: install
	$(BIN)/pytest tests/gpu $(ARGS)

bench: install
	$(BIN)/python scripts/bench_steps.py $(ARGS)

bench-learning: install
	$(BIN)/python scripts/bench_learning.py $(ARGS)

bench-grading: install
	$(BIN)/python scripts/bench_grading.py $(ARGS)

bench-ranks: install
	$(BIN)/python scripts/bench_ranks.py

bench-prompts: install
	$(BIN)/python scripts/bench_prompts.py $(ARGS)

bench-commands: install
	$(BIN)/python scripts/bench_commands.py $(ARGS)

bench-interfaces: install
	$(BIN)/python scripts/bench_interfaces.py $(ARGS)

bench-episodes: install
	$(BIN)/python scripts/bench_episodes.py $(ARGS)

bench-answers: install
	$(BIN)/python scripts/bench_answers.py $(ARGS)

bench-rewards: install
	$(BIN)/python scripts/bench_rewards.py $(ARGS)

bench-tasks: install
	$(BIN)/python scripts/bench_tasks.py $(ARGS)

bench-pipeline: install
	$(BIN)/python scripts/bench_pipeline.py $(ARGS)

bench-judge: install
	$(BIN)/python scripts/bench_judge.py

bench-sandbox: install
	$(BIN)/python scripts/bench_sandbox.py $(ARGS)

bench-synth: install
	$(BIN)/python scripts/bench_synth.py $(ARGS)

bench-contests: install
	$(BIN)/python scripts/bench_contests.py

bench-checks: install
	$(BIN)/python scripts/bench_checks.py

bench-report: install
	$(BIN)/python scripts/bench_report.py $(ARGS)

bench-scaling: install
	$(BIN)/python scripts/bench_scaling.py
	$(BIN)/python scripts/bench_data.py

bench-memory: install
	$(BIN)/python scripts/bench_memory.py $(ARGS)
