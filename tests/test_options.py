import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sealegs import SealegsError
from sealegs.methods import find_method, method_names
from sealegs.methods.parts.templates import BUILT_IN_TEMPLATES
from sealegs.methods.scp import SCPOptions


def parse(**given):
    return SCPOptions.parse("scp", given)


def test_the_defaults_are_the_documented_ones():
    assert parse() == parse(
        **{
            "prompt_length": 4,
            "templates": 10,
            "alpha": 1,
            "averaging": "gaussian",
            "sigma": 1,
            "ema_decay": 0.5,
        },
        **{"ce_weight": 10, "grad_weight": 10, "text_weight": 1000, "epsilon": 0.1},
        **{"lr": "auto", "momentum": 0.9, "weight_decay": 1e-4, "max_grad_norm": 500, "batch_size": 100},
    )


def test_the_built_in_list_starts_with_the_photo_prompt_and_holds_it_once():
    assert BUILT_IN_TEMPLATES[:2] == ("a photo of a {}.", "a bad photo of a {}.")
    assert len(set(BUILT_IN_TEMPLATES)) == len(BUILT_IN_TEMPLATES) == 80


def test_text_and_numpy_values_mean_what_python_values_do():
    expected = parse(lr=0.5, batch_size=8, templates=3)
    assert parse(lr="5e-1", batch_size="8", templates="3") == expected
    assert parse(lr=np.float32(0.5), batch_size=np.int64(8), templates=np.int64(3)) == expected
    assert parse(templates="a {}, up close | the {}").templates == ("a {}, up close", "the {}")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("lr", "fast", "valid number"),
        ("lr", "nan", "finite"),
        ("lr", -1, "greater than or equal to 0"),
        ("batch_size", 0, "greater than or equal to 1"),
        ("prompt_length", 2.5, "valid integer"),
        ("averaging", "mean", "'gaussian', 'ema', 'bma' or 'none'"),
        ("templates", 81, "from 0 to 80"),
        ("templates", "a photo", "each hold {}"),
        ("templates", None, "each hold {}"),
    ],
)
def test_a_bad_value_is_named_with_its_option(name, value, reason):
    with pytest.raises(SealegsError, match=f"the option {name} cannot be '{value}': .*{reason}"):
        parse(**{name: value})


def test_zero_shot_needs_a_template():
    with pytest.raises(SealegsError, match="at least one"):
        find_method("zero-shot").options_type.parse("zero-shot", {"templates": 0})


@given(st.sampled_from(list(SCPOptions.model_fields)), st.text() | st.text("0123456789.e-{}| "))
def test_any_text_is_refused_in_a_line_or_survives_being_saved(name, text):
    try:
        options = parse(**{name: text})
    except SealegsError as error:
        outcome = str(error).isprintable()
    else:
        outcome = parse(**options.model_dump(mode="json")) == options
    assert outcome


@pytest.mark.parametrize("method", method_names())
def test_every_option_has_help(method):
    assert all(field.description for field in find_method(method).options_type.model_fields.values())
