"""`python -m concrete_torch.predict`: apply a saved model."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import PredictSettings

COMMAND = Command("predict", PredictSettings)

if __name__ == "__main__":
    COMMAND.main()
