"""A job, as the store keeps it and as clients see it."""

import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, Json, field_serializer, model_validator

from vidmod.report import Action, Verdict
from vidmod.report.explanation import Explanation
from vidmod.storage import format_location

State = Literal["queued", "running", "done", "failed"]


@dataclass(frozen=True)
class JobRequest:
    """The fields of a job that its submitter determines."""

    name: str
    owner: str
    options: dict[str, Any] = field(default_factory=dict)  # overrides of the server's options
    max_thresholds: dict[str, float] = field(default_factory=dict)  # by category
    sha256: str | None = None
    wants_output: bool = True
    input_url: str | None = None
    output_url: str | None = None
    report_url: str | None = None
    idempotency_key: str | None = None
    request_digest: str | None = None


class Job(BaseModel):
    id: str
    name: str
    owner: str = Field(description="The name of the key that sent it")
    sha256: str | None = Field(description="Of the input; for a URL, set once it is scanned")
    created: datetime
    state: State
    stage: str | None = Field(None, description="What a running job is doing")
    progress: float | None = Field(None, description="Of that stage, from 0 to 1")
    error: str | None = Field(description="Why it failed or is postponed, or why an edit is unsent")
    verdict: Verdict | None = Field(description="Set once there is a report")
    decision: Action | None
    explanation: Json[Explanation] | None = Field(description="Set once there is a report")
    score: float | None = Field(description="The highest of any category")
    doubts: int = Field(description="The number of borderline segments, which need review")
    reviewed: datetime | None
    report_modified: datetime | None = Field(None, description="Null in a webhook")
    claimed_by: str | None = Field(description="The reviewer who has it at the moment")
    output: str | None = Field(description="The output's name, while one matches the report")
    input_url: str | None
    output_url: str | None
    report_url: str | None

    options: Json[dict[str, Any]] = Field(exclude=True)
    max_thresholds: Json[dict[str, float]] = Field(exclude=True)
    wants_output: bool = Field(exclude=True)
    attempts: int = Field(exclude=True)
    claimed_until: float = Field(exclude=True)
    request_digest: str | None = Field(exclude=True)
    unsent_edits: int = Field(exclude=True)
    bytes: int | None = Field(exclude=True)

    @field_serializer("input_url")
    def _remove_secrets(self, url: str | None) -> str | None:
        return url and format_location(url)

    @model_validator(mode="after")
    def _expire_claim(self) -> Self:
        if self.claimed_until < time.time():
            self.claimed_by = None
        return self

    @property
    def is_busy(self) -> bool:
        return self.state in ("queued", "running")
