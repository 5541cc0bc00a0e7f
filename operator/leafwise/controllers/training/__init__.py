"""TrainingJobs: an Indexed Job for each attempt, made only once the gang has its nodes."""
