"""Names under which one process leaves its work in the daemon for the next."""

import hashlib

import kiln


def name_for(recipe: object) -> str:
    """The text of `recipe` must hold all that decides the bytes."""
    return f"generate-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:40]}"


def attach(client: kiln.Client, name: str) -> kiln.Buffer | None:
    try:
        return client.attach(name)
    except kiln.NotFoundError:
        return None


def publish(buffer: kiln.Buffer, name: str) -> None:
    try:
        buffer.publish(name)
    except kiln.KilnError as refusal:  # a tenant that is out of names only starts more slowly next time
        if refusal.status != kiln.Status.LIMIT_EXCEEDED:
            raise
