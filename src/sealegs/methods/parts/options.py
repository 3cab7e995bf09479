"""Options are typed fields beside their method. Checks, help and saved state derive from them."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from sealegs.errors import SealegsError, quoted


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, use_attribute_docstrings=True)

    @classmethod
    def parse(cls, method: str, given: Mapping[str, Any]) -> Self:
        """Check values given in Python, or as text on the command line."""
        for name in given:
            if name not in cls.model_fields:
                known = ", ".join(cls.model_fields)
                raise SealegsError(f"unknown option {name!r} for {method}; choose from {known}")
        try:
            return cls(**given)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise SealegsError(f"the option {name} cannot be {quoted(str(given[name]))}: {reason}") from None
