"""The user's replacement text for columns, models and titles."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from matplotlib.figure import Figure
from matplotlib.text import Text

from concrete_torch.data.dataset import Dataset
from concrete_torch.data.schema import Schema
from concrete_torch.errors import InputError
from concrete_torch.evaluation.results import Evaluation
from concrete_torch.io.text import normalize_text

_TITLE_AND_UNIT = re.compile(r"(.+?)( \([^()]*\))?", re.DOTALL)


def format_file_stem(name: str) -> str:
    """Convert a display name to a file stem.

    Args:
        name: Any text.

    Returns:
        At most 60 lower-case word characters.
    """
    return re.sub(r"\W+", "_", name.lower())[:60].strip("_")


class Labels:
    """The `labels` setting. Keys match regardless of case and punctuation.

    Args:
        overrides: Replacement text by a column's name or role, a model's key or label, or a title.
        schema: The table's schema, if keys may name its columns.
        model_labels: Each model's label by its key, if keys may name models.

    Raises:
        InputError: If two columns, or two models, would get the same name.
    """

    def __init__(
        self,
        overrides: Mapping[str, str],
        schema: Schema | None = None,
        model_labels: Mapping[str, str] | None = None,
    ) -> None:
        self._original_keys = {normalize_text(key): key for key in overrides}
        self._replacements = {normalize_text(key): str(text) for key, text in overrides.items()}
        self._used_keys: set[str] = set()
        if schema is not None:
            roles = [column.role or "" for column in schema.inputs]
            for column, role in zip(schema.inputs, roles, strict=True):
                if role and roles.count(role) == 1:
                    self._add_alias(role, column.name)
            self._add_alias(schema.target.name, schema.target.title)
            self._add_alias(schema.target.title, schema.target.name)
        model_labels = model_labels or {}
        for key, label in model_labels.items():
            self._add_alias(key, label)
        if schema is not None:
            require_distinct_names(list(map(self.translate_text, schema.names)), "columns")
        stems = [format_file_stem(self.translate_text(label)) for label in model_labels.values()]
        require_distinct_names(stems, "models")

    @property
    def unused_keys(self) -> list[str]:
        """The keys that have matched nothing so far, as the user typed them."""
        return [typed for key, typed in self._original_keys.items() if key not in self._used_keys]

    def translate_text(self, text: str) -> str:
        """Replace a name or a title.

        Args:
            text: The original. It matches a key as a whole, or without a final "(unit)".

        Returns:
            The replacement, or `text`. The unit is kept unless the replacement has parentheses.
        """
        match = _TITLE_AND_UNIT.fullmatch(text)
        for title, unit in ((text, ""), match.groups("")) if match else ():
            if (replacement := self._replacements.get(key := normalize_text(title))) is not None:
                self._used_keys.add(key)
                return replacement + unit * ("(" not in replacement)
        return text

    def relabel_dataset(self, dataset: Dataset) -> Dataset:
        """Rename the columns of a dataset's schema.

        Args:
            dataset: The original, which is not modified.

        Returns:
            A copy that shares its rows.
        """
        schema, translate = dataset.schema, self.translate_text
        renamed = replace(
            schema,
            inputs=tuple(replace(column, name=translate(column.name)) for column in schema.inputs),
            target=replace(schema.target, name=translate(schema.target.name)),
            within_mix=tuple(map(translate, schema.within_mix)),
        )
        return replace(dataset, schema=renamed)

    def relabel_evaluation(self, evaluation: Evaluation) -> Evaluation:
        """Rename the models of an evaluation.

        Args:
            evaluation: The original, which is not modified.

        Returns:
            A copy that shares its predictions.
        """
        results = [
            replace(result, label=self.translate_text(result.label))
            for result in evaluation.model_results
        ]
        return replace(evaluation, model_results=results)

    def relabel_figure(self, figure: Figure) -> None:
        """Replace the matching texts of a figure.

        Args:
            figure: The figure, which is modified in place.
        """
        for text in figure.findobj(Text) if self._replacements else ():
            text.set_text(self.translate_text(text.get_text()))

    def _add_alias(self, key: str, name: str) -> None:
        """Give `name` the replacement of `key`, unless it has its own."""
        key, name = normalize_text(key), normalize_text(name)
        if key in self._replacements and key != name:
            self._replacements.setdefault(name, self._replacements[key])
            self._used_keys.add(key)


def require_distinct_names(names: Sequence[str], plural_noun: str) -> None:
    """Raise an `InputError` if `labels` has made two of `names` equal."""
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise InputError(
            f"labels gives two {plural_noun} the same name, '{duplicate}'. Change one of them."
        )
