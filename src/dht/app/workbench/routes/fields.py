"""What several routes take."""

from typing import Annotated

from fastapi import Path
from pydantic import BaseModel, Field

from dht.app.schemas import ONE_LINE

Name = Annotated[str, Field(min_length=1, max_length=100, pattern=ONE_LINE)]
Count = Annotated[int, Field(ge=0, le=10**9)]
Number = Annotated[int, Path(ge=0, le=10**9)]


class Signed(BaseModel):
    by: Name
