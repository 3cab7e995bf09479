"""Options are typed fields beside their method. Checks, help and saved state derive from them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from sealegs.errors import SealegsError, quoted
from sealegs.methods.parts.templates import PHOTO_TEMPLATE, Templates, chosen_templates
from sealegs.model.clip import Model


class Options(BaseModel):
    """A method's options, as pydantic fields. Each needs a default, and the string under it is its help.

    Raises:
        SealegsError: A classifier is given an unknown option, or a value that its field refuses.

    Example:
        >>> class DriftOptions(Options):
        ...     rate: float = Field(0.01, ge=0)
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    def fixed_templates(self) -> tuple[str, ...]:
        """The prompts of the zero-shot classifier that the method starts from and is compared with."""
        return (PHOTO_TEMPLATE,)

    def for_model(self, model: Model) -> Self:
        """Settle any default that depends on the model. A state and a benchmark record what this gives."""
        return self

    @classmethod
    def parse(cls, method: str, given: Mapping[str, Any]) -> Self:
        """Check values given in Python, or as text on the command line."""
        for name in given:
            if name not in cls.model_fields:
                known = f"choose from {', '.join(cls.model_fields)}" if cls.model_fields else "it has none"
                raise SealegsError(f"unknown option {name!r} for {method}; {known}")
        try:
            return cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            name = str(problem["loc"][0]) if problem["loc"] else ""
            if name not in given:
                raise SealegsError(f"the options of {method} are not valid: {name} {reason}") from None
            raise SealegsError(f"the option {name} cannot be {quoted(str(given[name]))}: {reason}") from None


class EnsembleOptions(Options):
    """`Options` with `templates`, for a method that starts from the mean of several prompts.

    Example:
        >>> class DriftOptions(EnsembleOptions):
        ...     rate: float = Field(0.01, ge=0)
    """

    templates: Templates = 10
    """How many built-in templates to average (1 is "a photo of a {}."), or your own, joined by |."""

    @field_validator("templates")
    @classmethod
    def _at_least_one(cls, templates: Templates) -> Templates:
        if not templates:
            raise ValueError("this method needs at least one")
        return templates

    def fixed_templates(self) -> tuple[str, ...]:
        return chosen_templates(self.templates)


class FewTemplatesOptions(EnsembleOptions):
    """SigLIP2 takes twenty times CLIP's time over a prompt, and gains nothing from more than a few."""

    templates: Templates = 2
    """How many built-in templates to average (1 is "a photo of a {}."), or your own, joined by |.
    With another model than SigLIP2, the default is 10."""

    def for_model(self, model: Model) -> Self:
        if "templates" in self.model_fields_set or any(part.short_name == "SigLIP2" for part in model.parts):
            return self
        return self.model_copy(update={"templates": EnsembleOptions().templates})
