"""Models with a forward reference, a validator that reads a global, and validate_call."""

from concurrent.futures import ProcessPoolExecutor

from pydantic import BaseModel, ValidationError, field_validator, validate_call

BANNED = set()


class Team(BaseModel):
    name: str
    members: list["Member"] = []


class Member(BaseModel):
    name: str
    age: int

    @field_validator("name")
    @classmethod
    def allowed(cls, name):
        if name in BANNED:
            raise ValueError("banned")
        return name.title()


@validate_call
def double(n: int) -> int:
    return 2 * n


def parse(name):
    try:
        return Team(name="red", members=[{"name": name, "age": double("4")}])
    except ValidationError as error:
        return error.errors()[0]["msg"]


if __name__ == "__main__":
    BANNED.add("root")
    with ProcessPoolExecutor(1) as executor:
        team, refusal = executor.map(parse, ["guest", "root"])
    print(repr(team), isinstance(team.members[0], Member))
    print(refusal)
