"""Hashes and checks passwords, and limits how often one can be guessed."""

import asyncio
import hashlib
import ipaddress
import unicodedata
from datetime import timedelta

from argon2 import PasswordHasher
from argon2.exceptions import InvalidHashError, VerificationError
from sqlmodel import Session, col, delete, func, select

from sayso.domain.errors import Invalid, TooManyTries
from sayso.domain.values import new_id, now
from sayso.store.account_tables import Attempt

SHORTEST, LONGEST = 10, 1_000
ATTEMPT_WINDOW = timedelta(minutes=15)

# The first is low, and holds for one address, so that a stranger cannot easily lock a user out.
_FOR_BOTH, _FOR_AN_ADDRESS, _FOR_A_NAME = 5, 30, 50
_AT_ONCE = 2  # each takes 64 MB


def _plain(password: str) -> bytes:
    """Keyboards differ in how they send an accented letter."""
    return unicodedata.normalize("NFKC", password).encode(errors="replace")


class Passwords:
    def __init__(self) -> None:
        self._hasher = PasswordHasher()
        self._turns = asyncio.Semaphore(_AT_ONCE)

    async def hash(self, password: str) -> str:
        if not SHORTEST <= len(password) <= LONGEST:
            raise Invalid(f"A password needs {SHORTEST} to {LONGEST:,} characters.")
        async with self._turns:
            return await asyncio.to_thread(self._hasher.hash, _plain(password))

    async def fits(self, password: str, stored: str | None) -> bool:
        """It takes as long for a user who does not exist."""
        given = _plain(password[: LONGEST + 1])
        async with self._turns:
            if stored is None:
                await asyncio.to_thread(self._hasher.hash, given)
                return False
            try:
                return await asyncio.to_thread(self._hasher.verify, stored, given)
            except (VerificationError, InvalidHashError):
                return False


def _keys(name: str, address: str) -> tuple[str, str]:
    """People type their password in the field for the name. One IPv6 host has a whole network."""
    try:
        host = ipaddress.IPv6Address(address)
        address = str(host.ipv4_mapped or ipaddress.ip_network((host, 64), strict=False))
    except ValueError:
        pass
    return hashlib.sha256(name.encode(errors="replace")).hexdigest()[:16], address[:100]


def count_attempt(session: Session, name: str, address: str) -> None:
    """Counted before the password is looked at, so that guesses made at once all count."""
    name, address = _keys(name, address)
    session.exec(delete(Attempt).where(col(Attempt.at) < now() - ATTEMPT_WINDOW))
    by_name, by_address = col(Attempt.name) == name, col(Attempt.address) == address
    for most, same in (
        (_FOR_BOTH, by_name & by_address),
        (_FOR_AN_ADDRESS, by_address),
        (_FOR_A_NAME, by_name),
    ):
        if session.exec(select(func.count()).where(same)).one() >= most:
            minutes = ATTEMPT_WINDOW.seconds // 60
            help = f"wait {minutes} minutes, or have an administrator set a new password"
            raise TooManyTries("There have been too many wrong passwords.", help)
    session.add(Attempt(id=new_id("try"), name=name, address=address))


def forget_attempts(session: Session, name: str, address: str | None = None) -> None:
    key, place = _keys(name, address or "")
    query = delete(Attempt).where(col(Attempt.name) == key)
    session.exec(query.where(col(Attempt.address) == place) if address is not None else query)
