"""All Kubernetes I/O. Everything else reaches the API server through `server.ApiServer`."""
