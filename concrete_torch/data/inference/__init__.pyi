from .questions import Question as Question
from .questions import Topic as Topic
from .questions import UnconfirmedSchemaError as UnconfirmedSchemaError
