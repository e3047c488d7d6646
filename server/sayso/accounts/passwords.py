"""Hashes and checks passwords, and limits how often one can be guessed."""

import asyncio
import hashlib
import ipaddress
import unicodedata
from contextlib import suppress
from datetime import timedelta

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlmodel import Session, col, delete, func, select

from sayso.domain.errors import Invalid, TooManyTries
from sayso.domain.values import new_id, now
from sayso.store.account_tables import Attempt

_MIN_CHARS, _MAX_CHARS = 10, 1_000
ATTEMPT_WINDOW = timedelta(minutes=15)

# The lowest limit applies to one address, so that a stranger cannot easily lock a user out.
_MAX_PER_PAIR, _MAX_PER_ADDRESS, _MAX_PER_NAME = 5, 30, 50
_CONCURRENT_HASHES = 2  # Each takes 64 MB.


def _normalize(password: str) -> bytes:
    """Normalize a password, since keyboards differ in how they send an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


class Passwords:
    """Hashes and verifies passwords with Argon2, off the event loop."""

    def __init__(self) -> None:
        self._hasher = PasswordHasher()
        self._slots = asyncio.Semaphore(_CONCURRENT_HASHES)

    async def hash(self, password: str) -> str:
        if not _MIN_CHARS <= len(password) <= _MAX_CHARS:
            raise Invalid(f"A password needs {_MIN_CHARS} to {_MAX_CHARS:,} characters.")
        async with self._slots:
            return await asyncio.to_thread(self._hasher.hash, _normalize(password))

    async def verify(self, password: str, stored: str | None) -> bool:
        """Check a password. With no hash it takes as long, which hides who has an account."""
        given = _normalize(password[: _MAX_CHARS + 1])
        async with self._slots:
            if stored is None:
                await asyncio.to_thread(self._hasher.hash, given)
                return False
            try:
                return await asyncio.to_thread(self._hasher.verify, stored, given)
            except (VerificationError, InvalidHashError):
                return False


def _keys(name: str, address: str) -> tuple[str, str]:
    """Return the name and address under which an attempt is counted.

    The name is hashed, because people type their password in its field. An IPv6 address counts as
    its /64, because one host has the whole network.
    """
    with suppress(ValueError):
        host = ipaddress.IPv6Address(address)
        address = str(host.ipv4_mapped or ipaddress.ip_network((host, 64), strict=False))
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16], address[:100]


def count_attempt(session: Session, name: str, address: str) -> None:
    """Count an attempt before its password is checked, so that concurrent guesses all count."""
    name, address = _keys(name, address)
    session.exec(delete(Attempt).where(col(Attempt.at) < now() - ATTEMPT_WINDOW))
    by_name, by_address = col(Attempt.name) == name, col(Attempt.address) == address
    for limit, condition in (
        (_MAX_PER_PAIR, by_name & by_address),
        (_MAX_PER_ADDRESS, by_address),
        (_MAX_PER_NAME, by_name),
    ):
        if session.exec(select(func.count()).where(condition)).one() >= limit:
            minutes = ATTEMPT_WINDOW.seconds // 60
            help = f"wait {minutes} minutes, or have an administrator set a new password"
            raise TooManyTries("There have been too many wrong passwords.", help)
    session.add(Attempt(id=new_id("try"), name=name, address=address))


def forget_attempts(session: Session, name: str, address: str | None = None) -> None:
    key, network = _keys(name, address or "")
    query = delete(Attempt).where(col(Attempt.name) == key)
    session.exec(query.where(col(Attempt.address) == network) if address is not None else query)
