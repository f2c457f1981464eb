"""Authentication, each role's permissions, and the requests that the audit log records."""

import hmac
import re
from dataclasses import dataclass

from vidmod.errors import VidmodError
from vidmod.serve.keys import KeyStore, Role, derive_session, hash_session
from vidmod.serve.queue.audit_log import AuditAction


class AuthenticationError(VidmodError):
    """A request's key is missing, wrong or revoked."""


@dataclass(frozen=True)
class Principal:
    name: str
    role: Role

    @property
    def required_owner(self) -> str | None:
        """The owner of every job that the principal may know of, or None for any owner."""
        return self.name if self.role == "submitter" else None

    def can_access(self, owner: str) -> bool:
        return self.required_owner in (None, owner)


@dataclass(frozen=True)
class Permission:
    """The roles that may make a request, in addition to `admin`, and how it is audited."""

    roles: tuple[Role, ...] = ("reviewer",)
    audit_action: AuditAction | None = None
    requires_claim: bool = False  # rejected while another reviewer has claimed the job


_JOB = "/v1/jobs/[^/]+"
_ANY: tuple[Role, ...] = ("submitter", "reviewer")
PERMISSIONS = {
    "(POST|DELETE) /v1/session": Permission(_ANY),
    "POST /v1/(jobs|images)": Permission(("submitter",)),
    f"DELETE {_JOB}": Permission(("submitter",)),
    "GET /v1/(jobs|progress/[^/]+)": Permission(_ANY),
    f"GET {_JOB}(/report|/history|/output-status|/thumbnail|/earlier-reviews)?": Permission(_ANY),
    f"GET {_JOB}/(?P<detail>output|export/[^/]+)": Permission(_ANY, "downloaded"),
    f"POST {_JOB}/retry": Permission(_ANY, "retried"),
    f"GET {_JOB}/preview.*": Permission(audit_action="viewed"),
    f"PUT {_JOB}/report": Permission(audit_action="ruled", requires_claim=True),
    f"POST {_JOB}/render": Permission(audit_action="rendered", requires_claim=True),
    f"POST {_JOB}/blocklist": Permission(audit_action="blocklisted", requires_claim=True),
}


def get_permission(method: str, path: str) -> tuple[Permission, str | None]:
    """Return the permission and audit detail of a request. Unlisted routes are for reviewers."""
    if method == "HEAD":  # returns no content, so it is not audited
        return Permission(get_permission("GET", path)[0].roles), None
    for pattern, permission in PERMISSIONS.items():
        if match := re.fullmatch(pattern, f"{method} {path}"):
            return permission, match.groupdict().get("detail")
    return Permission(), None


class Authenticator:
    """Maps a session to the principal that has the token or a key."""

    def __init__(self, keys: KeyStore, token: str | None, admin_name: str) -> None:
        self._keys, self._admin = keys, Principal(admin_name, "admin")
        self._admin_digest = token and hash_session(derive_session(token))
        self._requires_key = bool(token or keys.list_keys())

    @property
    def requires_key(self) -> bool:
        """True once a token or key has existed, so losing keys.json does not open the server."""
        self._requires_key = self._requires_key or bool(self._keys.list_keys())
        return self._requires_key

    def authenticate(self, session: str) -> Principal:
        """Return the principal of `session`, or raise `AuthenticationError` with the cause."""
        digest = hash_session(session)
        if not self.requires_key or hmac.compare_digest(digest, self._admin_digest or ""):
            return self._admin
        for key in self._keys.list_keys():
            if hmac.compare_digest(digest, key.digest):
                if key.revoked:
                    raise AuthenticationError("the key was revoked; ask for a new one")
                return Principal(key.name, key.role)
        if session:
            raise AuthenticationError("the key or token is not valid")
        raise AuthenticationError("a key or token is required; send 'Authorization: Bearer KEY'")
