"""InferenceJobs: a Deployment whose gated pods are placed one by one."""
