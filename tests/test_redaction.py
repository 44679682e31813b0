import pytest

from rewardsmith.redaction import is_secret, redact_message, redact_settings, redact_text, remember_secrets


@pytest.mark.parametrize(
    "name",
    [
        "hub_token", "judge_token", "apiKey", "x-api-key", "aws_secret_access_key", "Authorization", "password",
        "accessToken", "openai_key", "dsn", "DB_PASS", "MYSQL_PWD", "clientSecret", "SENTRY_DSN", "api_keys",
    ],
)  # fmt: skip
def test_a_secret_is_known_by_its_name(name):
    assert redact_settings({"judges": [{name: "hush", "model": "m"}]}) == {"judges": [{"model": "m"}]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("eos_token", "</s>"), ("max_tokens", 3), ("token_budget", 9), ("sort_key", "a-1"), ("answer_key", "B"),
        ("key", "final_answer"), ("PWD", "/home"), ("use_auth", True), ("must_pass", True), ("tokenizer", "gpt2"),
    ],
)  # fmt: skip
def test_an_ordinary_setting_is_no_secret(name, value):
    assert not is_secret(name, value)


def test_a_key_of_an_unknown_service_is_known_by_its_look():
    assert is_secret("acme_key", "f3a9-77c0-be12")


@pytest.mark.parametrize(
    ("url", "redacted"),
    [
        ("postgres://me:p@ss@db:5432/x", "postgres://me:<secret>@db:5432/x"),
        ("redis://:pw@cache", "redis://:<secret>@cache"),
        ("https://h/v1?model=m&key=abc&n=2", "https://h/v1?model=m&key=<secret>&n=2"),
        ("https://h/b?X-Amz-Signature=abc", "https://h/b?X-Amz-Signature=<secret>"),
        ("http://host:8000/v1?page=2", "http://host:8000/v1?page=2"),
    ],
)
def test_a_url_loses_its_secrets_alone(url, redacted):
    assert redact_message(url) == redact_message(redacted) == redact_settings(url) == redacted


def test_a_known_value_is_redacted_wherever_it_turns_up():
    remember_secrets({"headers": {"Authorization": "Bearer t0ken/with+signs"}, "url": "https://a:p%40ssw0rd@h"})
    assert redact_text("t0ken/with+signs t0ken%2Fwith%2Bsigns p@ssw0rd") == "<secret> <secret> <secret>"


def test_a_password_that_is_a_word_is_kept_out_of_messages_and_left_in_data():
    remember_secrets({"password": "swordfish"})
    assert (redact_message("a swordfish"), redact_text("a swordfish")) == ("a <secret>", "a swordfish")


def test_the_mark_survives_a_secret_that_is_part_of_it():
    remember_secrets({"password": "secret"})
    assert redact_message(redact_message("my secret")) == "my <secret>"
