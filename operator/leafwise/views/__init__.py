"""What people see of the fabric and the queue. It asks the planner, and changes nothing in the cluster."""
