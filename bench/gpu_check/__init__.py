"""The parts of scripts/gpu-check, from `main` down. They need only the standard library."""
