"""`python -m concrete_torch.design`: propose mixes for trial batches."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import DesignSettings

COMMAND = Command("design", DesignSettings)

if __name__ == "__main__":
    COMMAND.main()
