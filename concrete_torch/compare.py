"""`python -m concrete_torch.compare`: score many models on the same folds."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import CompareSettings

COMMAND = Command("compare", CompareSettings)

if __name__ == "__main__":
    COMMAND.main()
