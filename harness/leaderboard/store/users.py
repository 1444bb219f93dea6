"""Users, their tokens and their invitations. Only hashes of tokens and codes are kept."""

import hashlib
import secrets
import time
import unicodedata
from http import HTTPStatus

from sqlalchemy import select
from sqlalchemy.orm import Session

from harness.catalog.submissions import REFERENCE
from harness.errors import InputError, unknown
from harness.leaderboard.errors import Refused
from harness.leaderboard.store.schema import Invitation, User

MAX_NAME_LENGTH = 64
FIRST_ADMIN = "admin"


def add(session: Session, name: str, is_admin: bool = False) -> str:
    """Returns the token, which cannot be had again."""
    name = " ".join(name.split())
    if not (name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InputError(f"a user's name must be 1 to {MAX_NAME_LENGTH} printable characters, not {name[:80]!r}")
    if _key(name) == REFERENCE:
        raise InputError(f"{name!r} is the name of each board's reference")
    if taken := _named(session, name):
        raise InputError(f"there is a user {taken.name!r} already; `admin new-token` gives them another token")
    token = _secret()
    session.add(
        User(name=name, name_key=_key(name), token_hash=digest(token), is_admin=is_admin, created_at=time.time())
    )
    return token


def add_first_admin(session: Session) -> str | None:
    """The token, if there was no organiser yet."""
    if session.scalar(select(User.id).where(User.is_admin).limit(1)) or _named(session, FIRST_ADMIN):
        return None
    return add(session, FIRST_ADMIN, is_admin=True)


def everyone(session: Session) -> list[User]:
    return list(session.scalars(select(User).order_by(User.id)))


def find(session: Session, name: str) -> User:
    if user := name.isprintable() and _named(session, name):
        return user
    names = [user.name for user in everyone(session)]
    raise InputError(unknown("user", name, names)[:300])


def renew_token(user: User) -> str:
    token = _secret()
    user.token_hash, user.revoked_at = digest(token), None
    return token


def revoke(user: User) -> None:
    user.revoked_at = user.revoked_at or time.time()


def authenticate(session: Session, token: str | None) -> User:
    if not (token := (token or "").strip()):
        raise Refused(HTTPStatus.UNAUTHORIZED, "missing token; send yours in the header X-Popcorn-Cli-Id")
    user = session.scalar(select(User).where(User.token_hash == digest(token)))
    if user is None:
        raise Refused(HTTPStatus.UNAUTHORIZED, "unknown token; the organiser hands them out")
    if user.revoked_at is not None:
        raise Refused(HTTPStatus.UNAUTHORIZED, "this token was revoked")
    return user


def invite(session: Session, board_names: list[str]) -> str:
    """Returns a code that one user can claim."""
    code = _secret()
    session.add(Invitation(code_hash=digest(code), board_names=board_names))
    return code


def join(session: Session, user: User, code: str) -> list[str]:
    invitation = session.get(Invitation, digest(code.strip()))
    if invitation is None:
        raise Refused(HTTPStatus.NOT_FOUND, "unknown invitation code")
    if invitation.user_id not in (None, user.id):
        raise Refused(HTTPStatus.CONFLICT, "another user has claimed this invitation")
    invitation.user_id = user.id
    return invitation.board_names


def is_invited(session: Session, user: User, board_name: str) -> bool:
    claimed = session.scalars(select(Invitation.board_names).where(Invitation.user_id == user.id))
    return any(board_name in names for names in claimed)


def digest(secret: str) -> str:
    """A secret has 192 random bits, so a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _secret() -> str:
    # The prefix keeps it from reading as an option on a command line, or as a number in YAML.
    return f"arena_{secrets.token_hex(24)}"


def _key(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _named(session: Session, name: str) -> User | None:
    return session.scalar(select(User).where(User.name_key == _key(name)))
