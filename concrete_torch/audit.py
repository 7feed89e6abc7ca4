"""`python -m concrete_torch.audit`: show how a table is read, and write its schema file."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import AuditSettings

COMMAND = Command("audit", AuditSettings)

if __name__ == "__main__":
    COMMAND.main()
