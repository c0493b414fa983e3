#!/bin/sh
# Confines the user `reach` to its prefix, and turns authentication on. Safe to repeat.
set -eu
for name in root reach; do
  # Nobody learns this password: both users log in by certificate.
  etcdctl user get "$name" ||
    head -c 30 /dev/urandom | base64 | etcdctl user add "$name" --interactive=false
  etcdctl role get "$name" || etcdctl role add "$name"
  etcdctl user grant-role "$name" "$name"
done
etcdctl role grant-permission reach --prefix readwrite /reach/
etcdctl auth enable
