"""The service's bodies, as OpenAPI describes them."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from dht.core.result import Decision


class Problem(BaseModel):
    decision: Literal["error"]
    error: str


class Result(BaseModel):
    id: int = Field(description="The row in the inspection log.")
    model: str
    image: str | None
    label: str
    confidence: float
    probabilities: dict[str, float]
    error: None
    decision: Decision
    reason: str
    defect_score: float | None
    novelty: float
    peak: dict[str, int]


class Correction(BaseModel):
    label: str | None = Field(
        min_length=1,
        max_length=100,
        pattern=r"^[^\x00-\x1f]*[^\x00-\x20][^\x00-\x1f]*$",
        description="A known class or a new one. Null leaves the queue without a label.",
    )


def problems(*codes: int) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Problem} for code in codes}


_FILE = {"type": "string", "format": "binary"}
IMAGE_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": {"image": _FILE}}},
        },
    }
}
