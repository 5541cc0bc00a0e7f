"""Replays jobs and a serving demand on a fabric, under the operator's planner and its peers' rules."""
