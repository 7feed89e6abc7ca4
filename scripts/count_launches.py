"""Run a command on the tests' simulated GPU, and count its launches and its reads by the host.

For example: python scripts/count_launches.py train search=architecture optimizer=ga
"""

import sys
import tempfile
from importlib import import_module
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from simulated_gpu import simulate_gpu


def main() -> None:
    name, *settings = sys.argv[1:]
    command = import_module(f"concrete_torch.{name}").COMMAND
    import_module(f"concrete_torch.workflows.{name}")
    with tempfile.TemporaryDirectory() as directory, simulate_gpu() as gpu:
        command.run([*settings, "device=cuda", f"out={directory}"])
    print(f"{gpu.launches.total():,} launches and {gpu.reads:,} reads. The commonest:")
    print(", ".join(f"{name} {count:,}" for name, count in gpu.launches.most_common(25)))


if __name__ == "__main__":
    main()
