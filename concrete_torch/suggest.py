"""`python -m concrete_torch.suggest`: select the next round of trial batches."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.suggest_settings import SuggestSettings

COMMAND = Command("suggest", SuggestSettings)

if __name__ == "__main__":
    COMMAND.main()
