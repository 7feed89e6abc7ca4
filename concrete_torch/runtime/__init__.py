"""What every layer shares: devices, threads, worker processes, seeds and atomic writes."""
