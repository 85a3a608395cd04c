"""The service's bodies, as OpenAPI describes them."""

from typing import Any, Literal, TypedDict

from pydantic import BaseModel, Field

from dht.app.uploads import MODEL_FIELDS, TAGS
from dht.core.result import Decision
from dht.line.summary import ModelStatus
from dht.store.records import InspectionRecord
from dht.store.shadows import Agreement

ONE_LINE = r"^[^\x00-\x1f]*[^\x00-\x20][^\x00-\x1f]*$"


class Problem(BaseModel):
    decision: Literal["error"]
    error: str


class PartResult(TypedDict):
    decision: Decision  # the worst of its views'
    error: str | None
    views: list[InspectionRecord]


class Service(BaseModel):
    live: ModelStatus
    shadow: ModelStatus | None
    agreement: Agreement | None = Field(description="Over the shadow's last 10,000 images.")


def problems(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Problem} for code in codes}


_FILE = {"type": "string", "format": "binary"}
IMAGE_REQUEST = {
    "parameters": [
        {"name": name, "in": "query", "schema": {"type": "string"}} for name in TAGS + MODEL_FIELDS
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
        },
    },
}
PART_REQUEST = {
    "parameters": [
        {"name": name, "in": "query", "schema": {"type": "string"}}
        for name in ("product", "part", "lot", "station")
    ],
    "requestBody": {
        "required": True,
        "content": {
            "multipart/form-data": {"schema": {"type": "object", "additionalProperties": _FILE}}
        },
    },
}
IMAGE_PROBLEMS = problems(400, 404, 408, 413, 422, 503)
