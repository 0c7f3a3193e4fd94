"""Dataclasses and enums go to a worker and come back as the same types."""

from __future__ import annotations

from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field, replace
from enum import Enum, Flag, auto
from typing import ClassVar, get_type_hints


class Status(Enum):
    NEW = auto()
    DONE = auto()


class Access(Flag):
    READ = auto()
    WRITE = auto()


@dataclass(frozen=True, order=True, slots=True)
class Job:
    LIMIT: ClassVar[int] = 10
    id: int
    status: Status = Status.NEW
    access: Access = Access.READ
    tags: list[str] = field(default_factory=list)


def finish(job: Job) -> Job:
    assert job.status is Status.NEW and job.id < Job.LIMIT
    return replace(job, status=Status.DONE, access=job.access | Access.WRITE)


def field_types():
    return [getattr(hint, "__name__", "") for hint in get_type_hints(Job).values()]


if __name__ == "__main__":
    with ProcessPoolExecutor(1) as executor:
        done = executor.submit(finish, Job(1)).result()
        print(done, type(done) is Job, done.status is Status.DONE)
        print(executor.submit(asdict, done).result())
        print(executor.submit(field_types).result())
