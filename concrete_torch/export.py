"""`python -m concrete_torch.export`: write a model as a web page, a workbook or a module."""

from concrete_torch.cli.command import Command
from concrete_torch.workflows.settings import ExportSettings

COMMAND = Command("export", ExportSettings)

if __name__ == "__main__":
    COMMAND.main()
