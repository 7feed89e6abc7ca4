"""`python -m concrete_torch.train`: fit a model and cross-validate it."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import TrainSettings

COMMAND = Command("train", TrainSettings)

if __name__ == "__main__":
    COMMAND.main()
