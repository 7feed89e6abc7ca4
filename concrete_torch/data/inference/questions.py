"""The decisions that only the user can make. This module imports no numerical library."""

from collections.abc import Callable, Sequence
from enum import StrEnum, auto
from typing import TYPE_CHECKING, NamedTuple

from concrete_torch.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


class Topic(StrEnum):
    """The subject of a question: the target, the role of a column, or a unit."""

    TARGET = auto()
    ROLE = auto()
    UNIT = auto()


class Question(NamedTuple):
    """A decision that the evidence leaves open.

    Attributes:
        topic: The subject of the question.
        columns: The columns that it concerns.
        message: The cause and the settings that answer it, for display only.
    """

    topic: Topic
    columns: tuple[str, ...]
    message: str


class UnconfirmedSchemaError(InputError):
    """The table cannot be read without the user's confirmation.

    Args:
        questions: Every open question about the table.
        schema_table: The proposed schema, in the format of a schema file.

    Attributes:
        questions: Every open question about the table.
        schema_table: The proposed schema, in the format of a schema file.
    """

    def __init__(self, questions: Sequence[Question], schema_table: "pd.DataFrame") -> None:
        super().__init__(questions, schema_table)
        self.questions, self.schema_table = questions, schema_table

    def __str__(self) -> str:
        return " ".join(question.message for question in self.questions)


# Records a question, or raises. If it returns, the caller continues with its best guess.
Ask = Callable[[Question], None]


def raise_question(question: Question) -> None:
    """The `Ask` of callers that cannot defer `question`: raise it as an `InputError`."""
    raise InputError(question.message)
