"""What Leafwise costs on the real control plane, against the same Job with no operator."""
