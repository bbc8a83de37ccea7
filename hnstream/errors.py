"""Errors that stop a command, a daemon or a pool, shared by every layer that does I/O."""


class FatalError(Exception):
    """Processing cannot continue until the operator acts. The message names the cause."""


class OwnershipLostError(FatalError):
    """This daemon may no longer write a pool's changelog in Kafka, or its keys in Redis.

    A group does not move the pool after this error, because the next owner would get it too.
    """
