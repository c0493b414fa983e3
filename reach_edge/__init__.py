"""The doors other than gRPC. They run in the executor's process and have no rule of their own."""
