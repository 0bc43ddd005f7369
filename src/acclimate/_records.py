"""The base class of the records that a model folder stores."""

from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer


class Stored(BaseModel):
    """An immutable record, which is validated when it is read.

    A field in `OPTIONAL` is written only where it is used, so the cache's keys do not depend on it otherwise.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    OPTIONAL: ClassVar[tuple[str, ...]] = ()

    @model_serializer(mode="wrap")
    def _without_unused(self, written: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in written(self).items() if value or name not in self.OPTIONAL}
