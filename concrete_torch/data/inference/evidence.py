"""The store of evidence about a table's columns, and the rule that resolves it."""

from dataclasses import dataclass, field

from concrete_torch.data.column_roles import INPUT
from concrete_torch.data.columns import ColumnKind, ColumnMetadata, Missing, Source
from concrete_torch.data.inference.questions import Question

USER_SOURCES = (Source.SETTING, Source.SCHEMA_FILE, Source.MODEL)
CANDIDATE_KINDS = (ColumnKind.INPUT, ColumnKind.UNKNOWN)
_PRECEDENCE = {source: rank for rank, source in enumerate(Source)}


@dataclass
class EvidenceLog:
    """Evidence by column. Records are appended and never modified.

    A record is a `ColumnMetadata` in which `UNKNOWN` and None mean "no claim". The role `input`
    claims that the column has no role.

    Attributes:
        records: Each column's evidence, in the order of collection.
        questions: The decisions that the evidence leaves open.
        reserved_roles: Roles that only a setting may assign, because `data.roles` lists them.
    """

    records: dict[str, list[ColumnMetadata]] = field(default_factory=dict)
    questions: list[Question] = field(default_factory=list)
    reserved_roles: set[str] = field(default_factory=set)

    def add(
        self,
        name: str,
        source: Source,
        kind: ColumnKind = ColumnKind.UNKNOWN,
        role: str | None = None,
        unit: str | None = None,
        missing: Missing | None = None,
    ) -> None:
        """Record what `source` claims about the column `name`."""
        self.append(ColumnMetadata(name, kind, source, role, unit, missing))

    def add_input(self, name: str, source: Source, role: str | None = None) -> None:
        """Record that `source` shows the column `name` to be an input, optionally with a `role`."""
        self.add(name, source, ColumnKind.INPUT, role)

    def append(self, record: ColumnMetadata) -> None:
        """Record the claims in `record`."""
        self.records.setdefault(record.name, []).append(record)

    def has_source(self, name: str, *sources: Source) -> bool:
        """Return whether any evidence about the column `name` is from one of `sources`."""
        return any(record.source in sources for record in self.records[name])

    def has_user_role(self, name: str) -> bool:
        """Return whether the user set the role of the column `name`."""
        return any(r.role and r.source in USER_SOURCES for r in self.records[name])

    def has_zero_evidence(self, name: str) -> bool:
        """Return whether more than a default shows that missing cells in `name` are zeros."""
        has_evidence = any(r.missing and r.source != Source.DEFAULT for r in self.records[name])
        return has_evidence and self.resolve(name).missing == Missing.ZERO

    def resolve(self, name: str) -> ColumnMetadata:
        """Take each attribute of the column `name` from the source of highest precedence.

        Of two records from one source, the later one has precedence.
        """
        records = sorted(self.records[name], key=lambda record: -_PRECEDENCE[record.source])[::-1]
        by_kind = next((r for r in records if r.kind != ColumnKind.UNKNOWN), records[-1])
        unit = next((r.unit for r in records if r.unit), None)
        if by_kind.kind not in CANDIDATE_KINDS:
            return ColumnMetadata(name, by_kind.kind, by_kind.source, unit=unit)
        by_role = next((r for r in records if r.role), by_kind)
        role = by_role.role
        if role == INPUT or (role in self.reserved_roles and by_role.source != Source.SETTING):
            role = None
        source = Source.UNCONFIRMED if by_kind.source == Source.UNCONFIRMED else by_role.source
        unit = {"category": None, "air": "%"}.get(role or "", unit)
        missing = next((r.missing for r in records if r.missing), None)
        return ColumnMetadata(name, by_kind.kind, source, role, unit, missing)

    def resolve_all(self) -> dict[str, ColumnMetadata]:
        """Resolve every column."""
        return {name: self.resolve(name) for name in self.records}

    def resolve_candidates(self) -> dict[str, ColumnMetadata]:
        """Resolve the columns that are, or may become, inputs."""
        return {n: c for n, c in self.resolve_all().items() if c.kind in CANDIDATE_KINDS}
