"""The simulator: replays jobs and inference demand on a fabric, under Leafwise's planner or a baseline."""
