# As for systemd's ListenStream=: a port, or ADDRESS:PORT.
hermes_units_collector_listen: "19532"

# Files on the control node. They are needed unless hermes_units_journal_url starts with http://.
hermes_units_collector_certificate: ""
hermes_units_collector_key: ""

# These are shared with the role hermes_units.
hermes_units_update_cache: true
hermes_units_journal_url: ""
