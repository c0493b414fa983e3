"""The registry: the catalogue on etcd, and the only service that talks to it."""
