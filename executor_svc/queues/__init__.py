"""Calls that arrive as messages of a JetStream stream.

Every executor pulls from one durable consumer. A message is acknowledged only once a stream has
stored its result, so JetStream delivers it until then, and the ledger makes each further delivery
a replay. Two things could make the ledger miss a key, and each is checked: it forgets keys after a
day (`rules.may_be_forgotten`), and it keeps them by principal (`jetstream.JetStream.prepare`).
"""
