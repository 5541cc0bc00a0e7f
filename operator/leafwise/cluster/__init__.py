"""All Kubernetes I/O: requests, watches, the slim records made of what they return, and writes."""
