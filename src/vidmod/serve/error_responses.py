"""The HTTP error statuses, and their descriptions in the OpenAPI schema."""

from typing import Any

from pydantic import BaseModel, Field

RETRY_AFTER = {"Retry-After": "5"}
ERROR_DESCRIPTIONS = {
    400: "An option or the body is invalid",
    401: "The key is missing, wrong or revoked",
    403: "The key may not do this or use this address, or the request comes from another site",
    404: "There is no such job or file, or it is another submitter's",
    408: "The upload stalled",
    409: "The job's state does not allow this: it is unscanned, busy or failed",
    412: "The report or the output does not match the request's precondition",
    413: "The body is too large",
    415: "It is not a still image",
    422: "The file cannot be read, or the Idempotency-Key was used for another request",
    423: "Another reviewer has claimed the job",
    429: "The queue is full; see Retry-After",
    503: "The server is unhealthy, or its storage is unavailable",
    507: "The disk is full; see Retry-After",
}


class ErrorResponse(BaseModel):
    detail: str = Field(description="The cause, in one line")


def describe_errors(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Return a route's `responses` for the error `statuses`."""
    return {
        status: {"model": ErrorResponse, "description": ERROR_DESCRIPTIONS[status]}
        for status in statuses
    }
