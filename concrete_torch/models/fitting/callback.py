"""The events that a fit reports while it runs."""

from concrete_torch.networks.lm import LMProgress
from concrete_torch.optimizers import Swarm


class FitCallback:
    """An observer of a fit, which cannot affect it. Each method does nothing unless overridden."""

    def on_progress(self, fraction: float) -> None:
        """Receive an estimate of the fit's progress.

        Args:
            fraction: The completed fraction, from 0 to 1.
        """

    def on_generation(self, swarm: Swarm) -> None:
        """Receive a search's state after each generation.

        Args:
            swarm: The evaluated population.
        """

    def on_lm_step(self, progress: LMProgress) -> None:
        """Receive the state after each Levenberg-Marquardt step, possibly from several threads.

        Args:
            progress: The state of one batch of networks.
        """
